"""Binary search for kernels."""

import numpy as np

from senone.runtime.jit import lean_helper


@lean_helper
def index_of(values: np.ndarray, begin: int, end: int, wanted: int) -> int:
    """Where `wanted` is in the sorted `values[begin:end]`, or -1."""
    low, size = begin + 0, end - begin
    while size > 1:
        half = size >> 1
        low += half * (values[low + half] <= wanted)  # with no branch, which could not be predicted
        size -= half
    return low if size and values[low] == wanted else -1
