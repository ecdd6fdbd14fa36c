"""The power spectra of sixteen frames at once, one in each SIMD lane.

A library's FFT takes frames one by one, and needs them written out and read back. In lanes, every step from the
samples to the cepstra stays in the first-level cache, and takes a third of the time.

N real samples are taken as M = N / 2 complex ones, z[n] = x[2n] + i x[2n + 1]. With Z their transform,

    X[k] = (Z[k] + Z*[M - k]) / 2 - i exp(-2 pi i k / N) (Z[k] - Z*[M - k]) / 2.
"""

from typing import NamedTuple

import numpy as np

from senone.runtime.jit import lean_helper
from senone.runtime.lanes import WIDTH, Lanes, load, splat, store

Complex = tuple[Lanes, Lanes]


class FourierPlan(NamedTuple):
    radices: np.ndarray
    roots: np.ndarray
    """float32 [N, 2]: exp(-2 pi i k / N)"""
    places: np.ndarray
    """Where each Z[k] lies after the passes, which work in place."""

    @classmethod
    def of(cls, size: int) -> "FourierPlan":
        radices, rest = [], size // 2
        for radix in (4, *range(2, rest + 1)):
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        roots = np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64)
        places = np.arange(size // 2).reshape(radices).T.ravel()
        return cls(np.array(radices, np.int64), roots.view(np.float32).reshape(size, 2), places.copy())


@lean_helper
def _get(values: np.ndarray, index: int) -> Complex:
    return load(values, 2 * WIDTH * index), load(values, 2 * WIDTH * index + WIDTH)


@lean_helper
def _put(values: np.ndarray, index: int, value: Complex) -> None:
    store(values, 2 * WIDTH * index, value[0])
    store(values, 2 * WIDTH * index + WIDTH, value[1])


@lean_helper
def _turn(real: Lanes, imaginary: Lanes, roots: np.ndarray, k: int) -> Complex:
    return real * roots[k, 0] - imaginary * roots[k, 1], real * roots[k, 1] + imaginary * roots[k, 0]


@lean_helper
def _butterfly_of_four(z: np.ndarray, first: int, gap: int, roots: np.ndarray, k: int) -> None:
    (ar, ai), (cr, ci) = _get(z, first), _get(z, first + 2 * gap)
    (br, bi), (dr, di) = _get(z, first + gap), _get(z, first + 3 * gap)
    ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
    br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
    _put(z, first, (ar + br, ai + bi))
    _put(z, first + 2 * gap, _turn(ar - br, ai - bi, roots, 2 * k))
    _put(z, first + gap, _turn(cr + di, ci - dr, roots, k))
    _put(z, first + 3 * gap, _turn(cr - di, ci + dr, roots, 3 * k))


@lean_helper
def _butterfly(z: np.ndarray, first: int, gap: int, roots: np.ndarray, k: int, radix: int, held: np.ndarray) -> None:
    for term in range(radix):
        _put(held, term, _get(z, first + term * gap))
    for out in range(radix):
        real = imaginary = splat(0)
        for term in range(radix):
            value = _get(held, term)
            value = _turn(value[0], value[1], roots, (len(roots) // radix * term + k) * out % len(roots))
            real, imaginary = real + value[0], imaginary + value[1]
        _put(z, first + out * gap, (real, imaginary))


@lean_helper
def power_spectra(frames: np.ndarray, plan: FourierPlan, out: np.ndarray) -> None:
    """From `frames` [N, WIDTH], which is overwritten, into the first N / 2 rows of `out` [N, WIDTH]."""
    radices, roots, places = plan
    half = span = len(places)
    for radix in radices:
        gap, step = span // radix, len(roots) // span
        for block in range(0, half, span):
            for offset in range(gap):
                if radix == 4:
                    _butterfly_of_four(frames, block + offset, gap, roots, offset * step)
                else:
                    _butterfly(frames, block + offset, gap, roots, offset * step, radix, out)
        span = gap
    for k in range(half // 2 + 1):
        (ar, ai), (br, bi) = _get(frames, places[k]), _get(frames, places[half - k if k else 0])
        real, imaginary = _turn(ai + bi, br - ar, roots, k)
        for sign, row in ((-1.0, half - k), (1.0, k)):
            x, y = ar + br + sign * real, ai - bi + sign * imaginary
            store(out, row * WIDTH, 0.25 * (x * x + y * y))
