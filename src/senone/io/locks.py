"""One run at a time in a folder. The system frees the lock of a run that dies, and the next one clears up after it."""

import fnmatch
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import PARTIAL

LOCK = ".senone-lock"
SCRATCH = ".senone-scratch"
"""A folder for what a stage needs only while it runs."""


def remove_partial_files(folder: Path) -> None:
    """Not in folders below it that have locks of their own, such as a model's decoding folders."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not Path(parent, name, LOCK).exists()]
        for name in fnmatch.filter(files, f".*{PARTIAL}"):
            Path(parent, name).unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and removes it again if it stays empty."""
    from filelock import FileLock, Timeout

    if folder.exists() and not folder.is_dir():
        raise SenoneError("is a file, not a folder", folder)
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    was_cut_short, lock = (folder / LOCK).exists(), FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SenoneError("another run is writing to this folder", folder) from None
    try:
        if was_cut_short:
            remove_partial_files(folder)
        yield
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in new:
                path.rmdir()


@contextmanager
def all_locked(*folders: Path | None) -> Iterator[None]:
    with ExitStack() as stack:
        for folder in {folder.resolve(): folder for folder in folders if folder}.values():
            stack.enter_context(locked(folder))
        yield
