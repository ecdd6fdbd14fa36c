"""Errors that the user can act on. The command line prints them as one message."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike


class SenoneError(Exception):
    """Bad input or an impossible request, with the file and line at fault where they are known."""

    def __init__(self, message: str, path: str | PathLike[str] | None = None, line: int | None = None):
        place = "" if path is None else f"{path}: " if line is None else f"{path}:{line}: "
        super().__init__(place + message)
        self.reason = message


class UtteranceError(SenoneError):
    """One utterance can't be used. Work on a corpus lists it and goes on."""


OnFault = Callable[[SenoneError], None]
"""What a reader does about a bad line. If this returns, the line is left out and reading goes on."""


def stop(fault: SenoneError) -> None:
    raise fault from None


@contextmanager
def blaming(path: str | PathLike[str] | None) -> Iterator[None]:
    """Name `path` in the errors of code that does not know where its input came from."""
    try:
        yield
    except SenoneError as error:
        raise SenoneError(str(error), path) from None


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Stop, naming the extra to install, unless all of `modules` can be imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise SenoneError(
            f"{purpose} needs {' and '.join(missing)}: install senone[{extra}], "
            f"for example with `pip install '.[{extra}]'` in senone's folder"
        )


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 word`, `2 words`; or with both forms given, `1 word is`, `2 words are`."""
    return f"{count} {one if count == 1 else many or one + 's'}"


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few of `names`, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
