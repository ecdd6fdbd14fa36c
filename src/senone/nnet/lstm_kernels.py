"""The LSTM cell with peepholes, fused, forwards and backwards. Cells come in multiples of the SIMD width.

i = sigmoid(i_in + w_i c_old)    f = sigmoid(f_in + w_f c_old)    c = f c_old + i tanh(c_in)
o = sigmoid(o_in + w_o c)        m = o tanh(c)
"""

import numpy as np

from senone.runtime.jit import kernel, summing_kernel
from senone.runtime.lanes import WIDTH, load, sigmoid, store, tanh


@kernel
def forward(
    gates: np.ndarray, old: np.ndarray, first: int, peepholes: np.ndarray, saved: np.ndarray, out: np.ndarray
) -> None:
    """`gates` [batch, 4 cells] and the columns of `old` from `first` give `out` = [c, m].

    `saved` gets i, f, tanh(c_in), o and tanh(c).
    """
    cells = peepholes.shape[1]
    for row in range(len(gates)):
        drive, keep, result = gates[row], saved[row], out[row]
        for k in range(0, cells, WIDTH):
            before = load(old[row], first + k)
            i = sigmoid(load(drive, k) + load(peepholes, k) * before)
            f = sigmoid(load(drive, cells + k) + load(peepholes, cells + k) * before)
            new = tanh(load(drive, 2 * cells + k))
            cell = f * before + i * new
            o = sigmoid(load(drive, 3 * cells + k) + load(peepholes, 2 * cells + k) * cell)
            squashed = tanh(cell)
            for index, value in enumerate((i, f, new, o, squashed)):
                store(keep, index * cells + k, value)
            store(result, k, cell)
            store(result, cells + k, o * squashed)


@kernel
def backward(
    old: np.ndarray,
    first: int,
    peepholes: np.ndarray,
    saved: np.ndarray,
    out: np.ndarray,
    d_out: np.ndarray,
    d_gates: np.ndarray,
    d_old: np.ndarray,
    d_peepholes: np.ndarray,
) -> None:
    """Add the gradients that `d_out` implies to the last three."""
    cells = peepholes.shape[1]
    for row in range(len(old)):
        keep = saved[row]
        for k in range(0, cells, WIDTH):
            i, f, new = load(keep, k), load(keep, cells + k), load(keep, 2 * cells + k)
            o, squashed = load(keep, 3 * cells + k), load(keep, 4 * cells + k)
            before, d_m = load(old[row], first + k), load(d_out[row], cells + k)
            d_o = d_m * squashed * o * (1.0 - o)
            d_cell = load(d_out[row], k) + d_m * o * (1.0 - squashed * squashed) + d_o * load(peepholes, 2 * cells + k)
            d_i, d_f = d_cell * new * i * (1.0 - i), d_cell * before * f * (1.0 - f)
            for index, value in enumerate((d_i, d_f, d_cell * i * (1.0 - new * new), d_o)):
                store(d_gates[row], index * cells + k, load(d_gates[row], index * cells + k) + value)
            for index, value in enumerate((d_i * before, d_f * before, d_o * load(out[row], k))):
                store(d_peepholes, index * cells + k, load(d_peepholes, index * cells + k) + value)
            d_before = d_cell * f + d_i * load(peepholes, k) + d_f * load(peepholes, cells + k)
            store(d_old[row], first + k, load(d_old[row], first + k) + d_before)


@summing_kernel
def add_clipped(gradient: np.ndarray, scale: float, clipping: float, zeroing: float, total: np.ndarray) -> None:
    """Add `scale` times each row of `gradient` to `total`, clipped; or nothing, if it is past `zeroing`."""
    for row in range(len(gradient)):
        square = np.float32(0)
        for k in range(gradient.shape[1]):
            square += gradient[row, k] * gradient[row, k]
        norm = scale * np.sqrt(square + 1e-30)
        factor = np.float32(0 if norm > zeroing else scale * min(clipping / norm, 1))
        for k in range(gradient.shape[1]):
            total[row, k] += factor * gradient[row, k]
