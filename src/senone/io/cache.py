"""The user's cache of things derived from models, keyed by content. Deleting it loses nothing."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from senone.io.files import write_bytes


def cached(key: bytes, suffix: str, derive: Callable[[], bytes]) -> bytes:
    """What `derive` returns, kept under `key` with a checksum. A damaged or unwritable cache costs only time."""
    folder = Path(os.environ.get("SENONE_CACHE") or user_cache_path("senone"))
    path = folder / (hashlib.sha256(key).hexdigest()[:32] + suffix)
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return content
    content = derive()
    with suppress(OSError):
        write_bytes(path, hashlib.sha256(content).digest() + content)
    return content
