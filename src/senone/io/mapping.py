"""Files mapped into memory, so that only the parts that are read cost time and memory."""

import mmap
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from senone.io.files import StrPath, naming, open_input, read_bytes
from senone.io.kaldi import Buffer

_ENTRIES_HELD = 128
_MOST_IN_MEMORY = 1 << 25


class _Mapped(mmap.mmap):
    entries_read = 0


def mapped(path: Path) -> Buffer:
    """A file's bytes. Its pages stop counting as memory when the buffer goes.

    Packed files and pipes are read whole: into memory, or if they are long, into a temporary file.
    """
    if path.suffix.lower() not in (".gz", ".xz") and path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            return _Mapped(stream.fileno(), 0, access=mmap.ACCESS_READ)
    with open_input(path) as source:
        if len(start := source.read(_MOST_IN_MEMORY)) < _MOST_IN_MEMORY:
            return start
        with naming(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as whole:
            whole.write(start)
            shutil.copyfileobj(source, whole, 1 << 20)
            whole.flush()
            return _Mapped(whole.fileno(), 0, access=mmap.ACCESS_READ)


def kept_mapped(path: StrPath) -> Buffer:
    """The same, for an archive that is opened again for each entry."""
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 (a Path takes longer than the entry)
        if stat.S_ISREG(status.st_mode):
            return _recent(os.fspath(path), (status.st_ino, status.st_mtime_ns, status.st_size))
    return read_bytes(Path(path))


@lru_cache(maxsize=32)
def _recent(name: str, version: tuple[int, int, int]) -> Buffer:
    return mapped(Path(name))


def let_go(data: Buffer) -> None:
    """Called for each entry. Pages that have been read count as the process's memory until it lets go of them."""
    if isinstance(data, _Mapped) and hasattr(data, "madvise"):
        data.entries_read += 1
        if data.entries_read % _ENTRIES_HELD == 0:
            data.madvise(mmap.MADV_DONTNEED)
