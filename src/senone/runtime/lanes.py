"""Sixteen float32 values that kernels treat as one: explicit SIMD for Numba.

Numba vectorises simple loops, but keeps their running sums in memory and calls the scalar `exp`.
A `Lanes` value lives in registers, and LLVM maps it onto whatever the processor has (AVX2, AVX-512, NEON).
`+ - * /` work between lanes and numbers.
"""

import math
from typing import Any

from senone.runtime.jit import helper, instruction, lean_helper

WIDTH = 16
Lanes = Any

_LN2 = math.log(2)


@instruction
def load(array: Any, index: Any) -> Lanes:
    """The lanes at flat position `index` of a contiguous array of float32, or of int16 that holds bfloat16."""


@instruction
def store(array: Any, index: Any, value: Lanes) -> None:
    """The reverse of `load`."""


@instruction
def prefetch(array: Any, index: Any) -> None:
    """Start fetching an item of any contiguous array into the cache. An index out of range does no harm."""


@instruction
def splat(number: Any) -> Lanes:
    """`number` in every lane."""


@instruction
def if_positive(a: Lanes, b: Lanes) -> Lanes:
    """b where a is positive, and 0 elsewhere."""


@instruction
def ldexp(a: Lanes, b: Lanes) -> Lanes:
    """a * 2**b for whole b, by adding to the exponent field."""


@instruction
def maximum(a: Lanes, b: Lanes) -> Lanes: ...


@instruction
def minimum(a: Lanes, b: Lanes) -> Lanes: ...


@instruction
def sqrt(x: Lanes) -> Lanes: ...


@instruction
def floor(x: Lanes) -> Lanes: ...


@instruction
def floor_log2(x: Lanes) -> Lanes: ...


@helper
def exp(x: Lanes) -> Lanes:
    """e**x to 5e-6, as 2**n * e**r with |r| <= ln(2) / 2. x is clamped to ±80, so no result is denormal."""
    x = minimum(maximum(x, -80.0), 80.0)
    n = floor(x * (1 / _LN2) + 0.5)
    r = x - n * _LN2
    return ldexp(1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))), n)


@helper
def log(x: Lanes) -> Lanes:
    """ln(x) for positive x, as n ln(2) + 2 atanh((m - 1) / (m + 1)) with x = m * 2**n and m near 1."""
    n = floor_log2(x * math.sqrt(2.0))
    m = ldexp(x, 0.0 - n)
    z = (m - 1.0) / (m + 1.0)
    square = z * z
    return n * _LN2 + z * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@helper
def sigmoid(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - x))


@helper
def tanh(x: Lanes) -> Lanes:
    return 2.0 * sigmoid(2.0 * x) - 1.0


@lean_helper
def weighted_sum(weights: Any, array: Any, first: int, stride: int) -> Lanes:
    """Of the lanes at flat position `first` of `array` and every `stride` after it. Two sums hide the latency."""
    even = odd = splat(0)
    for k in range(len(weights)):
        even, odd = odd, even + weights[k] * load(array, first + k * stride)
    return even + odd
