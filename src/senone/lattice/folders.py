"""Folders of lattices as Kaldi's decoding scripts leave them: `lat.N.gz` and `num_jobs`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from senone.errors import SenoneError
from senone.io.job_files import mark_unfinished, read_num_jobs, write_num_jobs
from senone.io.tables import read_ark, remove_later_jobs, write_ark
from senone.io.text import read_lines
from senone.lattice.files import parse_lattice, put_lattice
from senone.lattice.lattice import Lattice

Lattices = Iterable[tuple[str, Lattice]]
MODEL_POINTER = "model"

_PART = re.compile(r"#part\d{5,}$")


def part_key(name: str, number: int) -> str:
    """For each part of an utterance that was cut at its endpoints."""
    return f"{name}#part{number:05}" if number else name


def utterance_of(key: str) -> str:
    return _PART.sub("", key)


def source_of(folder: Path) -> Path:
    """The folder of the model that makes, or made, the lattices: the one that `model` names, or else the one above."""
    if (folder / MODEL_POINTER).is_file():
        return Path(next(read_lines(folder / MODEL_POINTER), (0, ""))[1])
    return folder.absolute().parent


def model_of(folder: Path, name: str = "final.mdl") -> Path:
    source = source_of(folder)
    return source / "am" / name if (source / "am" / name).exists() else source / name


def lattice_files(folder: Path) -> list[Path]:
    count = read_num_jobs(folder) or len(list(folder.glob("lat.*.gz")))
    if not (folder / "lat.1.gz").exists():
        raise SenoneError("holds no lattices: it has no lat.1.gz", folder)
    return [folder / f"lat.{job + 1}.gz" for job in range(count)]


def read_lattices(*paths: Path) -> Iterator[tuple[str, Lattice]]:
    return (entry for path in paths for entry in read_ark(path, parse_lattice))


def write_lattices(folder: Path, jobs: Iterable[Lattices]) -> None:
    def marking(lattices: Lattices) -> Lattices:
        """A run that fails before its first file is ready leaves an earlier run's results as they were."""
        yield from lattices
        mark_unfinished(folder)

    count = 0
    for count, lattices in enumerate(jobs, 1):
        write_ark(folder / f"lat.{count}.gz", marking(lattices), put_lattice)
    close_folder(folder, count)


def close_folder(folder: Path, num_jobs: int) -> None:
    """Say how many files there are, and remove what would be taken for a part or a score of them."""
    remove_later_jobs(folder, "lat.*.gz", num_jobs)
    (folder / "scoring_kaldi" / "best_wer").unlink(missing_ok=True)
    write_num_jobs(folder, num_jobs)
