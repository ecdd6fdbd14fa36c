"""Alignment folders: `ali.N.gz`, `trans.N` and `num_jobs`, beside the model that made them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import TypeVar

import numpy as np

from senone.corpus.splitting import split_speakers
from senone.errors import SenoneError, some
from senone.hmm.alignment import is_path, split_phones
from senone.hmm.transitions import TransitionModel
from senone.io.job_files import mark_unfinished, read_num_jobs, write_num_jobs
from senone.io.kaldi import Reader, Writer, read_object
from senone.io.tables import read_ark, remove_later_jobs, write_ark

T = TypeVar("T")


def _entries(folder: Path, pattern: str, parser: Callable[[Reader], T]) -> Iterator[tuple[str, T]]:
    count = read_num_jobs(folder) or max(1, len(list(folder.glob(pattern.format("[0-9]*")))))
    return (entry for job in range(count) for entry in read_ark(folder / pattern.format(job + 1), parser))


def read_by_job(folder: Path, pattern: str, parser: Callable[[Reader], T]) -> dict[str, T]:
    """All entries of the archives named by `pattern`, such as `trans.{}`, for each of the folder's jobs."""
    return dict(_entries(folder, pattern, parser))


def each_alignment(folder: Path, model: TransitionModel) -> Iterator[tuple[str, np.ndarray]]:
    for key, ids in _entries(folder, "ali.{}.gz", Reader.table_integers):
        if not is_path(ids, model):
            raise SenoneError(f"the alignment of {key} was not made by the model beside it", folder)
        yield key, ids


def read_phones(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    model = read_object(folder / "final.mdl", TransitionModel.read)
    return ((key, split_phones(ids, model).phones) for key, ids in each_alignment(folder, model))


def read_transforms(folder: Path) -> dict[str, np.ndarray]:
    """Each speaker's fMLLR transform, if the folder has them."""
    return read_by_job(folder, "trans.{}", Reader.matrix) if (folder / "trans.1").exists() else {}


def required_transforms(folder: Path, speakers: Iterable[str]) -> dict[str, np.ndarray]:
    transforms = read_by_job(folder, "trans.{}", Reader.matrix)
    if lacking := [speaker for speaker in speakers if speaker not in transforms]:
        raise SenoneError(f"has no transforms for these speakers: {some(lacking)}", folder)
    return transforms


def write_transforms(
    folder: Path, speakers: Mapping[str, Sized], transforms: Mapping[str, np.ndarray], num_jobs: int
) -> None:
    jobs = split_speakers(speakers, num_jobs) if transforms else []
    for job, names in enumerate(jobs, 1):
        entries = ((name, transforms[name].astype(np.float32)) for name in names)
        write_ark(folder / f"trans.{job}", entries, Writer.array)
    remove_later_jobs(folder, "trans.*", len(jobs))


def write_alignments(
    folder: Path,
    speakers: Mapping[str, list[str]],
    alignments: Mapping[str, np.ndarray],
    transforms: Mapping[str, np.ndarray],
    num_jobs: int = 1,
) -> None:
    """Each job's files hold the speakers that Kaldi's split of the data gives it."""
    jobs = split_speakers(speakers, num_jobs)
    mark_unfinished(folder)
    for job, names in enumerate(jobs, 1):
        keys = sorted(key for name in names for key in speakers[name] if key in alignments)
        write_ark(folder / f"ali.{job}.gz", ((key, alignments[key]) for key in keys), Writer.table_integers)
    remove_later_jobs(folder, "ali.*.gz", len(jobs))
    write_transforms(folder, speakers, transforms, num_jobs)
    write_num_jobs(folder, len(jobs))
