"""The user's cache of things derived from models, keyed by content. Deleting it loses nothing."""

import atexit
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TypeVar

from platformdirs import user_cache_path

from senone.errors import SenoneError
from senone.io.files import write_bytes

T = TypeVar("T")

_SIZES = ".sizes.json"


def _place(key: bytes, suffix: str) -> Path:
    root = os.environ.get("SENONE_CACHE") or user_cache_path("senone")
    return Path(root, hashlib.sha256(key).hexdigest()[:32] + suffix)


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
            path = Path(folder, path.name)
            write(path)
            return read(path)


def cached_folder(key: bytes, build: Callable[[Path], None]) -> Path:
    """A folder that `build` fills. Of several processes one builds it, and one that was killed leaves no harm."""
    folder = _place(key, "")
    if _is_whole(folder):
        return folder
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                write_bytes(folder / _SIZES, json.dumps(_sizes(folder)).encode())
    except OSError:
        folder = Path(mkdtemp(prefix="senone-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        build(folder)
    return folder


def _sizes(folder: Path) -> dict[str, int]:
    return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("[!.]*") if path.is_file()}


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return json.loads((folder / _SIZES).read_bytes()) == _sizes(folder)
    return False


def cached(key: bytes, suffix: str, derive: Callable[[], bytes]) -> bytes:
    """What `derive` returns, kept under `key` with a checksum. A damaged or unwritable cache costs only time."""
    path = _place(key, suffix)
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:32], stored[32:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    content = derive()
    with suppress(OSError):
        write_bytes(path, hashlib.sha256(content).digest() + content)
    return content
