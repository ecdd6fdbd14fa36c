"""Numba, set up to start and to compile quickly. Only `jit` imports this, when a kernel is first needed."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

from senone.runtime import instructions
from senone.runtime.progress import log

_COMMON = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _explain_the_wait() -> None:
    if sys.stderr and sys.stderr.isatty():
        log.info("compiling for this processor, which only a first run does")


class _Result(CompileResult):
    def _find_referenced_environments(self) -> list[Any]:
        """Loading one imports the module of Numba that it is from, and maybe SciPy. Only `print` would need them."""
        return []


class _Cache(FunctionCache):
    """Loads machine code without first importing the whole compiler and SciPy, which takes half of a start."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        found = None
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
        if found is None:
            _explain_the_wait()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        super().save_overload(signature, _Result(*result))


class _Dispatcher(CPUDispatcher):
    def _compilation_chain_init_hook(self) -> None:
        """Numba would look through all installed packages for extensions, which no kernel uses."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile a function anew for each constant that a kernel passes it, such as a counter's 0."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def dispatcher_of(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher = _Dispatcher(function, targetoptions=_COMMON | options)
    if not options.get("no_cpython_wrapper"):
        dispatcher._cache = _Cache(function)
    return dispatcher


def instruction_type(name: str) -> Any:
    return cpu_target.typing_context.resolve_value_type(getattr(instructions, name))
