"""A task's function, with the models that it holds, in a file that each worker reads once.

Arrays lie after the pickle, as they are in memory, so reading a large graph costs one copy. Parcels live only while
their stage runs, in a folder that only the user can open.
"""

import functools
import io
import logging
import os
import pickle
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from senone import __version__
from senone.errors import SenoneError
from senone.io.files import open_output
from senone.runtime.progress import Relay, log

_ALIGNMENT = 64
_LOG = 0  # the number of the relay that log records take
_Cached = type(functools.cache(int))

Calls = list[tuple[int, tuple]]


class Label(NamedTuple):
    """All that a task says of its parcel."""

    path: str
    sizes: tuple[int, ...]
    directory: str
    """What relative paths start from."""
    version: str


class Done(NamedTuple):
    results: bytes
    calls: Calls
    seconds: float


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: IO[bytes], relays: list[Callable[..., object]], **options: Any):
        super().__init__(stream, protocol=5, **options)
        self._relays = relays

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Relay):
            self._relays.append(value.function)
            return functools.partial, (_record, len(self._relays) - 1)
        if isinstance(value, _Cached) and getattr(sys.modules[value.__module__], value.__name__, None) is not value:
            return _cached_anew, (value.__wrapped__, value.cache_parameters()["maxsize"])
        return super().reducer_override(value)


def _cached_anew(function: Callable, size: int | None) -> Callable:
    return functools.lru_cache(size)(function)


def dumps(value: object) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, []).dump(value)
    return stream.getvalue()


class Parcel:
    def __init__(self, function: Callable, folder: Path):
        self._relays: list[Callable[..., object]] = [functools.cache(log.log)]  # all workers may give one warning
        buffers: list[pickle.PickleBuffer] = []
        head = io.BytesIO()
        _Pickler(head, self._relays, buffer_callback=buffers.append).dump(function)
        parts, path = [head.getbuffer(), *(buffer.raw() for buffer in buffers)], folder / secrets.token_hex(8)
        with open_output(path) as stream:
            for part in parts:
                stream.writelines([part, bytes(-len(part) % _ALIGNMENT)])
        self.label = Label(str(path.absolute()), tuple(map(len, parts)), str(Path.cwd()), __version__)

    def results(self, done: Done) -> list:
        for number, arguments in done.calls:
            self._relays[number](*arguments)
        return pickle.loads(done.results)

    def remove(self) -> None:
        Path(self.label.path).unlink(missing_ok=True)


# The rest runs in the workers.

_task = threading.local()
_opening = threading.Lock()
_functions: dict[Label, Callable] = {}


def _record(number: int, *arguments: object) -> None:
    _task.calls.append((number, arguments))


class _Relaying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(_task, "calls"):
            _record(_LOG, record.levelno, record.getMessage())


@functools.cache
def _prepare_process() -> None:
    log.addHandler(_Relaying())
    log.setLevel(logging.INFO)


def _opened(label: Label) -> Callable:
    """Kept for as long as its file is: several runs may share the worker."""
    with _opening:
        if label not in _functions:
            for ended in [other for other in _functions if not Path(other.path).exists()]:
                del _functions[ended]
            _functions[label] = _read(label)
        return _functions[label]


def _read(label: Label) -> Callable:
    if label.version != __version__:
        raise SenoneError(f"a worker has senone {__version__}, but this is {label.version}")
    try:
        stored = np.fromfile(label.path, np.uint8).data
    except (FileNotFoundError, PermissionError) as error:
        needs = "workers must run as you, and see the same files under the same names"
        raise SenoneError(f"a worker can't read it ({error.strerror}): {needs}", Path(label.path).parent) from None
    starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in label.sizes)])
    head, *buffers = (stored[start : start + size] for start, size in zip(starts, label.sizes, strict=False))
    function = pickle.loads(head, buffers=buffers)
    _prepare_process()
    threadpool_limits(1, "blas")  # as in local workers: more threads would change the order of sums
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    return function


class _WorkingDirectory:
    """A process has only one, so runs that started in different ones take turns on a worker that they share."""

    def __init__(self) -> None:
        self._free, self._path, self._users = threading.Condition(), "", 0

    @contextmanager
    def __call__(self, path: str) -> Iterator[None]:
        with self._free:
            self._free.wait_for(lambda: not self._users or self._path == path)
            try:
                os.chdir(path)
            except OSError as error:
                message = f"a worker can't enter it ({error.strerror}): start in a shared folder"
                raise SenoneError(message, path) from None
            self._path, self._users = path, self._users + 1
        try:
            yield
        finally:
            with self._free:
                self._users -= 1
                self._free.notify_all()


_inside = _WorkingDirectory()


def work_through(label: Label, items: bytes) -> Done:
    with _inside(label.directory):
        function = _opened(label)
        _task.calls, began = [], time.monotonic()
        results = dumps([function(item) for item in pickle.loads(items)])
        return Done(results, vars(_task).pop("calls"), time.monotonic() - began)
