"""`num_jobs`, which says how many files a folder's alignments or lattices are in, and whether all are there."""

from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import read_bytes, write_bytes
from senone.io.text import read_integer

_UNFINISHED = b"unfinished\n"


def read_num_jobs(folder: Path) -> int | None:
    if not (path := folder / "num_jobs").exists():
        return None
    if read_bytes(path) == _UNFINISHED:
        raise SenoneError("the run that was writing it was cut short: run that again", folder)
    return read_integer(path)


def mark_unfinished(folder: Path) -> None:
    """Until `write_num_jobs`, nothing takes some of the files, or a mix with older ones, for the whole."""
    write_bytes(folder / "num_jobs", _UNFINISHED)


def write_num_jobs(folder: Path, count: int) -> None:
    write_bytes(folder / "num_jobs", f"{count}\n".encode())
