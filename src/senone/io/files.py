"""Files read through their compression, and written whole or not at all."""

import errno
import gzip
import hashlib
import io
import lzma
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from senone.errors import SenoneError

StrPath = str | os.PathLike[str]

PARTIAL = ".partial"
DISK_FULL = errno.ENOSPC, errno.EDQUOT

witnesses: list[Callable[[Path, Path], None]] = []
"""Each is told of a file's name and of its finished content, just before that takes the name."""

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}
_MOST_GROWTH, _FREE_BYTES = 200, 1 << 25


class _Unpacked(io.RawIOBase):
    """Stops at a file that grows more than real data does, before it can fill the memory."""

    def __init__(self, packed: IO[bytes], path: Path):
        self._packed, self._path, self._size = packed, path, 0
        self._stream = _OPENERS[path.suffix.lower()](packed, "rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._size += (count := self._stream.readinto1(memoryview(buffer)[:_FREE_BYTES]))
        if self._size > _FREE_BYTES and self._packed.seekable() and self._size > _MOST_GROWTH * self._packed.tell():
            raise SenoneError(f"unpacks to over {_MOST_GROWTH} times its size: if that is right, unpack it", self._path)
        return count


@contextmanager
def open_input(path: Path) -> Iterator[IO[bytes]]:
    """Open for reading, through gzip or xz where the name says so."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise SenoneError(str(error.strerror).lower(), path) from None
    try:
        with stream:
            yield io.BufferedReader(_Unpacked(stream, path), 1 << 16) if path.suffix.lower() in _OPENERS else stream
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise SenoneError(f"can't be decompressed: {error}", path) from None


def read_bytes(path: Path) -> bytes:
    with open_input(path) as stream:
        return stream.read()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A write that finds the disk full says nothing of its file."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL and (not error.filename or str(error.filename).endswith(PARTIAL)):
            error.filename = str(path)
        raise


def make_durable(path: Path) -> None:
    """So that a file outlasts the loss of power too."""
    with naming(path), path.open("ab") as stream:
        os.fsync(stream.fileno())


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")
    try:
        with naming(path):
            yield temporary
            if durable:
                make_durable(temporary)
        for witness in witnesses:
            witness(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """Open for an atomic write, through gzip where the name says so."""
    with replacing(path, durable) as temporary, temporary.open("wb") as stream:
        if path.suffix == ".gz":
            # No name or time in the header: equal content must give equal bytes.
            with gzip.GzipFile("", "wb", 4, stream, mtime=0) as compressed:
                yield compressed  # type: ignore[misc]
        else:
            yield stream


def write_bytes(path: Path, content: bytes, durable: bool = False) -> None:
    with open_output(path, durable) as stream:
        stream.write(content)


def copy(source: Path, target: Path) -> None:
    """Copy a file, or the visible files of a folder, each atomically."""
    if source.is_dir():
        for child in source.iterdir():
            if not child.name.startswith("."):
                copy(child, target / child.name)
    else:
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)


def require_files(*paths: Path) -> None:
    for path in paths:
        if not path.is_file():
            raise SenoneError("no such file", path)


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
