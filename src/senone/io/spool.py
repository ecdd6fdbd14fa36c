"""What a command or a decoder puts out, kept so that it can be read again: in memory if short, else on disk."""

import io
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from senone.errors import SenoneError

MOST_BYTES = 8 << 30
_MOST_IN_MEMORY, _BLOCK_BYTES = 1 << 24, 1 << 16


class Spool:
    """Its file has no name, so that nothing is left behind however the process ends."""

    def __init__(self, blocks: Iterable[bytes]):
        self._file, self._lock = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = sum(map(self._file.write, limited(blocks)))

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def open(self) -> io.BufferedReader:
        """A reader with a position of its own."""
        return io.BufferedReader(_Cursor(self))


class _Cursor(io.RawIOBase):
    def __init__(self, spool: Spool):
        self._spool, self._position = spool, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._spool.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = self._spool.read(min(self._position, self._spool.size), len(buffer))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


def limited(blocks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        if (size := size + len(block)) > MOST_BYTES:
            raise SenoneError(f"gives more than the limit of {MOST_BYTES >> 30} GB: store it in a file first")
        yield block


def printed_by(command: str) -> Iterator[bytes]:
    """What a shell command from one of the user's own lists prints. Never give it one from a model."""
    with tempfile.TemporaryFile() as errors:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
        try:
            process = subprocess.Popen(command, shell=True, **streams)
        except OSError as error:
            raise SenoneError(f"`{command[:200]}` can't be run: {error.strerror}") from None
        with process:
            while process.stdout and (block := process.stdout.read(_BLOCK_BYTES)):
                yield block
        if process.returncode:
            errors.seek(max(0, errors.seek(0, io.SEEK_END) - _BLOCK_BYTES))
            complaint = " ".join(errors.read().decode(errors="replace").split())[-400:]
            raise SenoneError(f"`{command.strip()}` failed with status {process.returncode}: {complaint}")
