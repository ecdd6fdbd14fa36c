"""How kernels are compiled: once, to a cache on disk, and free of the GIL so that threads share data."""

from collections.abc import Callable
from functools import update_wrapper
from threading import RLock
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_REORDER = {"reassoc", "contract", "nsz"}
_MAKING = RLock()


class _Deferred:
    """Stands in for a Numba function, so that a command that calls none never imports Numba."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]):
        update_wrapper(self, function)
        self.py_func, self._options, self._dispatcher = function, options, None

    def _made(self) -> Any:
        from senone.runtime.compiler import dispatcher_of

        with _MAKING:
            self._dispatcher = self._dispatcher or dispatcher_of(self.py_func, self._options)
        return self._dispatcher

    def __call__(self, *args: Any, **named: Any) -> Any:
        return (self._dispatcher or self._made())(*args, **named)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    @property
    def _numba_type_(self) -> Any:
        """What a kernel that calls this one sees."""
        return self._made()._numba_type_


class _Instruction:
    def __init__(self, name: str):
        self.name = name

    @property
    def _numba_type_(self) -> Any:
        from senone.runtime.compiler import instruction_type

        return instruction_type(self.name)


def _cached(function: Function, **options: Any) -> Function:
    return cast(Function, _Deferred(function, options))


def _inlined(function: Function, **options: Any) -> Function:
    return _cached(function, no_cpython_wrapper=True, forceinline=True, **options)


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It checks no index: its caller does."""
    return _cached(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them run in SIMD registers."""
    return _cached(function, fastmath=_REORDER)


def helper(function: Function) -> Function:
    """A compiled function that only kernels call, and that is inlined into them."""
    return _inlined(function)


def instruction(function: Function) -> Function:
    """Declares one of `runtime/instructions.py`, which only kernels can call."""
    return cast(Function, _Instruction(function.__name__))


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
