"""How kernels are compiled: once, to a cache on disk, and free of the GIL so that threads share data."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_REORDER = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It checks no index: its caller does."""
    return cast(Function, njit(cache=True, **_COMMON)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them run in SIMD registers."""
    return cast(Function, njit(cache=True, fastmath=_REORDER, **_COMMON)(function))


def helper(function: Function) -> Function:
    """A compiled function that only kernels call, and that is inlined into them."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_COMMON)(function))


def summing_helper(function: Function) -> Function:
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, fastmath=_REORDER, **_COMMON)(function))
