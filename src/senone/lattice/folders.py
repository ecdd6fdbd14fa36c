"""Folders of lattices as Kaldi's decoding scripts leave them: `lat.N.gz` and `num_jobs`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from senone.errors import SenoneError
from senone.io.tables import read_ark, write_ark
from senone.io.text import read_integer, write_lines
from senone.lattice.files import parse_lattice, put_lattice
from senone.lattice.lattice import Lattice

Lattices = Iterable[tuple[str, Lattice]]
PART_MARK = "#part"
"""In the keys of the later parts of an utterance that was cut at its endpoints."""


def lattice_files(folder: Path) -> list[Path]:
    count = read_integer(folder / "num_jobs") if (folder / "num_jobs").exists() else len(list(folder.glob("lat.*.gz")))
    if not (folder / "lat.1.gz").exists():
        raise SenoneError("holds no lattices: it has no lat.1.gz", folder)
    return [folder / f"lat.{job + 1}.gz" for job in range(count)]


def read_lattices(*paths: Path) -> Iterator[tuple[str, Lattice]]:
    return (entry for path in paths for entry in read_ark(path, parse_lattice))


def write_lattices(folder: Path, jobs: Iterable[Lattices]) -> None:
    count = 0
    for count, lattices in enumerate(jobs, 1):
        write_ark(folder / f"lat.{count}.gz", lattices, put_lattice)
    write_lines(folder / "num_jobs", [str(count)])
    # Kaldi's scripts read `lat.*.gz`, so an earlier run's must not outlive this one. Nor must its scores.
    for path in folder.glob("lat.*.gz"):
        if (number := path.name.split(".")[1]).isdigit() and int(number) > count:
            path.unlink()
    for path in [*folder.glob("wer_[0-9]*"), *folder.glob("scoring_kaldi/best_wer")]:
        path.unlink()
