"""The user's cache of things derived from models, keyed by content. Deleting it loses nothing."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from platformdirs import user_cache_path

from senone.errors import SenoneError
from senone.io.files import write_bytes

T = TypeVar("T")


def _place(key: bytes, suffix: str) -> Path:
    return Path(
        os.environ.get("SENONE_CACHE") or user_cache_path("senone"), hashlib.sha256(key).hexdigest()[:32] + suffix
    )


def cached_file(key: bytes, suffix: str, write: Callable[[Path], None], read: Callable[[Path], T]) -> T:
    """What `read` makes of the file that `write` makes, atomically. For files so large that they are only mapped."""
    path = _place(key, suffix)
    with suppress(SenoneError):
        return read(path)
    try:
        write(path)
        return read(path)
    except OSError:
        with TemporaryDirectory(prefix="senone-", ignore_cleanup_errors=True) as folder:
            write(path := Path(folder, path.name))
            return read(path)


def cached(key: bytes, suffix: str, derive: Callable[[], bytes]) -> bytes:
    """What `derive` returns, kept under `key` with a checksum. A damaged or unwritable cache costs only time."""
    path = _place(key, suffix)
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return content
    content = derive()
    with suppress(OSError):
        write_bytes(path, hashlib.sha256(content).digest() + content)
    return content
