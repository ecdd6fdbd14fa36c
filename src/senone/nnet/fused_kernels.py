"""The kernels of the fused operations. Their values are float32, or bfloat16 seen as int16."""

import numpy as np

from senone.runtime.jit import lean_helper, lean_kernel
from senone.runtime.lanes import WIDTH, Lanes, if_positive, load, maximum, store


@lean_helper
def _add(array: np.ndarray, index: int, value: Lanes) -> None:
    store(array, index, load(array, index) + value)


@lean_kernel
def add_moments(x: np.ndarray, floor: float, sums: np.ndarray) -> None:
    """`sums` [3, dim] gets, for max(`x`, `floor`), each column's sum, sum of squares and count above the floor."""
    rows, dim = x.shape
    for row in range(rows):
        for k in range(0, dim, WIDTH):
            value = maximum(load(x, row * dim + k), floor)
            _add(sums, k, value)
            _add(sums, dim + k, value * value)
            _add(sums, 2 * dim + k, if_positive(value - floor, 1.0))


@lean_kernel
def normalise(
    x: np.ndarray, floor: float, mean: np.ndarray, gains: np.ndarray, skip: np.ndarray, bypass: float, out: np.ndarray
) -> None:
    """(max(x, floor) - mean) gains + bypass skip. The rows of `gains` take turns."""
    rows, dim = x.shape
    for row in range(rows):
        turn = row % len(gains) * dim
        for k in range(0, dim, WIDTH):
            value = (maximum(load(x, row * dim + k), floor) - load(mean, k)) * load(gains, turn + k)
            store(out, row * dim + k, value + bypass * load(skip, row * dim + k) if bypass else value)


@lean_kernel
def normalise_backward(
    x: np.ndarray,
    floor: float,
    terms: np.ndarray,
    gains: np.ndarray,
    bypass: float,
    d_out: np.ndarray,
    d_x: np.ndarray,
    d_skip: np.ndarray,
) -> None:
    """`terms` [5, dim] holds the mean, the inverse variance, a constant to add to `d_x`, and two rows of zeros.

    With c = max(x, floor) - mean and g = gains d_out, the derivative by c is g - mean(g) - c mean(g c) / variance.
    """
    rows, dim = x.shape
    for row in range(rows):
        turn = row % len(gains) * dim
        for k in range(0, dim, WIDTH):
            g = load(d_out, row * dim + k) * load(gains, turn + k) * (1 / rows)
            _add(terms, 3 * dim + k, g)
            _add(terms, 4 * dim + k, g * (maximum(load(x, row * dim + k), floor) - load(terms, k)))
    for row in range(rows):
        turn = row % len(gains) * dim
        for k in range(0, dim, WIDTH):
            value, incoming = load(x, row * dim + k), load(d_out, row * dim + k)
            slope = load(terms, 4 * dim + k) * load(terms, dim + k)
            d = incoming * load(gains, turn + k) - load(terms, 3 * dim + k) - (value - load(terms, k)) * slope
            store(d_x, row * dim + k, if_positive(value - floor, d) + load(terms, 2 * dim + k))
            if bypass:
                store(d_skip, row * dim + k, bypass * incoming)


@lean_kernel
def move_blocks(x: np.ndarray, layout: tuple[np.ndarray, int, np.ndarray], patches: np.ndarray, backward: bool) -> None:
    """Block n of `patches[t]` is the one at `columns[n]` of `x[starts[n] + t * step]`, or zeros where that is -1.

    `layout` is `starts`, `step` and `columns`. Going `backward`, the patches are added to `x`.
    """
    frames, batch, width = patches.shape
    dim = x.shape[2]
    starts, step, columns = layout
    block = width // len(columns)
    for t in range(frames):
        for b in range(batch):
            for n in range(len(columns)):
                source = ((starts[n] + t * step) * batch + b) * dim + columns[n]
                target = (t * batch + b) * width + n * block
                for k in range(0, block, WIDTH):
                    if columns[n] < 0:
                        if not backward:
                            store(patches, target + k, 0.0)
                    elif backward:
                        _add(x, source + k, load(patches, target + k))
                    else:
                        store(patches, target + k, load(x, source + k))
