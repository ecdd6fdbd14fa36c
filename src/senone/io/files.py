"""Files read through their compression, and written whole or not at all."""

import gzip
import hashlib
import lzma
import os
import secrets
import shutil
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from senone.errors import SenoneError

StrPath = str | os.PathLike[str]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}


@contextmanager
def open_input(path: Path) -> Iterator[IO[bytes]]:
    """Open for reading, through gzip or xz where the name says so."""
    try:
        stream = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    except OSError as error:
        raise SenoneError(str(error.strerror).lower(), path) from None
    try:
        with stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise SenoneError(f"can't be decompressed: {error}", path) from None


def read_bytes(path: Path) -> bytes:
    with open_input(path) as stream:
        return stream.read()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Open for an atomic write, through gzip where the name says so."""
    with replacing(path) as temporary, temporary.open("wb") as stream:
        if path.suffix == ".gz":
            # No name or time in the header: equal content must give equal bytes.
            with gzip.GzipFile("", "wb", 4, stream, mtime=0) as compressed:
                yield compressed  # type: ignore[misc]
        else:
            yield stream


def write_bytes(path: Path, content: bytes) -> None:
    with open_output(path) as stream:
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


def run_pipe(command: str) -> bytes:
    """What a shell command from one of the user's own lists prints. Never give it one from a model."""
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise SenoneError(f"`{command.strip()}` failed with status {done.returncode}: {complaint}")
    return done.stdout
