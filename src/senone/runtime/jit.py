"""How kernels are compiled: once, to a cache on disk, and free of the GIL so that threads share data."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_REORDER = {"reassoc", "contract", "nsz"}


class _Cache(FunctionCache):
    """Loads machine code without first importing the whole compiler and SciPy, which takes half of a start."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _cached(function: Function, **options: Any) -> Function:
    compiled = njit(**_COMMON, **options)(function)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


def _inlined(function: Function, **options: Any) -> Function:
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_COMMON, **options)(function))


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It checks no index: its caller does."""
    return _cached(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them run in SIMD registers."""
    return _cached(function, fastmath=_REORDER)


def helper(function: Function) -> Function:
    """A compiled function that only kernels call, and that is inlined into them."""
    return _inlined(function)


# Numba counts the references to every array that a function is given or slices, with atomic instructions. In an inner
# loop those can take more time than the work, and threads that share an array fight over its count. Lean functions
# count nothing, so they can neither make an array nor return one.


def lean_kernel(function: Function) -> Function:
    return _cached(function, _nrt=False)


def lean_helper(function: Function) -> Function:
    return _inlined(function, _nrt=False)


def summing_helper(function: Function) -> Function:
    """A lean helper whose sums may be reordered."""
    return _inlined(function, _nrt=False, fastmath=_REORDER)
