"""Alignment folders: `ali.N.gz`, `trans.N` and `num_jobs`, beside the model that made them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import Reader, Writer
from senone.io.tables import read_ark, write_ark
from senone.io.text import read_integers, write_lines

T = TypeVar("T")


def read_by_job(folder: Path, pattern: str, parser: Callable[[Reader], T]) -> dict[str, T]:
    """All entries of the archives named by `pattern`, such as `ali.{}.gz`, for each of the folder's jobs."""
    if (folder / "num_jobs").exists():
        paths = [folder / pattern.format(job + 1) for job in range(read_integers(folder / "num_jobs")[0][0])]
    else:
        paths = sorted(folder.glob(pattern.format("[0-9]*"))) or [folder / pattern.format(1)]
    return {key: value for path in paths for key, value in read_ark(path, parser)}


def read_alignments(folder: Path, model: TransitionModel) -> dict[str, np.ndarray]:
    alignments = read_by_job(folder, "ali.{}.gz", Reader.table_integers)
    if any(len(ids) and not 0 < ids.min() <= ids.max() <= model.num_ids for ids in alignments.values()):
        raise SenoneError("its alignments were not made by its model", folder)
    return alignments


def read_transforms(folder: Path) -> dict[str, np.ndarray]:
    """Each speaker's fMLLR transform, if the folder has them."""
    return read_by_job(folder, "trans.{}", Reader.matrix) if (folder / "trans.1").exists() else {}


def write_alignments(
    folder: Path,
    speakers: Mapping[str, list[str]],
    alignments: Mapping[str, np.ndarray],
    transforms: Mapping[str, np.ndarray],
    num_jobs: int = 1,
) -> None:
    """Each job's files hold the speakers that Kaldi's split of the data gives it."""
    jobs = split_speakers(speakers, num_jobs)
    for job, names in enumerate(jobs, 1):
        keys = sorted(key for name in names for key in speakers[name] if key in alignments)
        write_ark(folder / f"ali.{job}.gz", ((key, alignments[key]) for key in keys), Writer.table_integers)
        if transforms:
            entries = ((name, transforms[name].astype(np.float32)) for name in names)
            write_ark(folder / f"trans.{job}", entries, Writer.array)
    write_lines(folder / "num_jobs", [str(len(jobs))])
