"""A corpus as GMM training goes over it: shards of frames with their alignment, and the sums over them."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError, UtteranceError, some
from senone.features.context import Transform
from senone.fst.fst import Fst
from senone.gmm.estimation import MixtureStats
from senone.gmm.front_end import FrontEnd
from senone.gmm.mixtures import Mixtures
from senone.gmm.model import GmmModel
from senone.gmm.transforms import TransformStats, compose_affine
from senone.hmm.alignment import split_phones
from senone.hmm.clustering import TreeStats
from senone.hmm.transitions import TransitionModel
from senone.io.files import naming, open_output
from senone.io.locks import SCRATCH
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.search.forced import AlignOptions, ForcedAligner
from senone.search.scorers import gmm_scorer
from senone.training.checkpoints import write_in_parts
from senone.training.dataset import Dataset
from senone.training.shards import Shard


@dataclass
class ModelStats:
    mixtures: MixtureStats
    transitions: np.ndarray

    def merge(self, other: "ModelStats") -> None:
        self.mixtures.merge(other.mixtures)
        self.transitions += other.transitions


@dataclass
class _MlltStats:
    transform: TransformStats
    mixtures: MixtureStats

    def merge(self, other: "_MlltStats") -> None:
        self.transform.merge(other.transform)
        self.mixtures.merge(other.mixtures)


class _Stretches(Mapping[str, np.ndarray]):
    def __init__(self, path: str, places: dict[str, tuple[int, int]]):
        self._path, self._places = path, places

    def __getitem__(self, key: str) -> np.ndarray:
        first, count = self._places[key]
        return np.fromfile(self._path, np.int32, count, offset=4 * first)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class Joined(NamedTuple):
    """The shards end to end, for drawing frames at random on this machine."""

    frames: np.ndarray
    alignment: np.ndarray
    spans: dict[str, slice]


class AlignedFrames:
    """Each change makes new scratch files in `folder`, so a task can be run again, and on any machine."""

    def __init__(self, data: Dataset, folder: Path, workers: Workers, resume: bool = False):
        """With `resume`, the alignments that a run of the same stage left are used again."""
        self.data, self.workers = data.with_cmvn(workers), workers
        self.scratch = folder.absolute() / SCRATCH
        if not resume:
            shutil.rmtree(self.scratch, ignore_errors=True)
        parts = self.data.shards()
        firsts = accumulate((part.num_frames for part in parts), initial=0)
        self.shards = [Shard(part, first) for part, first in zip(parts, firsts, strict=False)]
        self.transforms: dict[str, np.ndarray] = {}
        """Each speaker's fMLLR transform, which the frames have been through."""
        self.version = 0
        """How many alignments there have been."""
        self._frames_version = 0

    def _alignment_file(self, version: int) -> Path:
        return self.scratch / f"alignment.{version}"

    def use_alignment(self, version: int) -> Path:
        self.version, path = version, self._alignment_file(version)
        self.shards = [replace(shard, alignment_file=path) for shard in self.shards]
        return path

    def alignments(self) -> Mapping[str, np.ndarray]:
        """Of the utterances that have one. Each is read when it is asked for."""
        path = str(self._alignment_file(self.version))
        aligned = ((item, shard.first + span.start) for shard in self.shards for item, span, _ in shard.aligned())
        return _Stretches(path, {item.id: (first, item.num_frames) for item, first in aligned})

    def joined(self) -> Joined:
        with naming(self.scratch), TemporaryFile(dir=self.scratch) as stream:
            for shard in self.shards:
                stream.write(shard.frames().data)
            stream.flush()
            frames = np.asarray(np.memmap(stream, np.float32, "r")).reshape(self.data.num_frames, -1)
        whole = Shard(self.data, 0, alignment_file=self._alignment_file(self.version))
        shutil.rmtree(self.scratch / f"frames.{self._frames_version}")
        return Joined(frames, whole.alignment(), {item.id: span for item, span in whole.spans()})

    def load_frames(self, front_end: FrontEnd, transforms: Mapping[str, np.ndarray] | None = None) -> None:
        if transforms:
            dim = len(next(iter(transforms.values())))
            transforms = {name: transforms.get(name, np.eye(dim, dim + 1)) for name in self.data.speakers()}
        self.transforms = dict(transforms or {})

        def load(task: tuple[Shard, dict[str, np.ndarray]]) -> None:
            shard, own = task
            assert shard.frames_file
            with open_output(shard.frames_file) as stream:
                for item, frames in zip(shard.data.items, shard.unadapted(front_end), strict=True):
                    frames = Transform(frames.shape[1], own[item.speaker]).push(frames) if own else frames
                    stream.write(np.ascontiguousarray(frames, np.float32).data)

        for old in self.scratch.glob("frames.*"):
            shutil.rmtree(old, ignore_errors=True)
        self._frames_version += 1
        folder = self.scratch / f"frames.{self._frames_version}"
        self.shards = [replace(shard, frames_file=folder / str(shard.first)) for shard in self.shards]
        tasks = ((s, {name: self.transforms[name] for name in s.speakers()} if transforms else {}) for s in self.shards)
        list(self.workers.map(load, tasks))

    @contextmanager
    def new_alignment(self) -> Iterator[Callable[[str, np.ndarray], None]]:
        """Yield a function that takes an utterance's, in any order. Those of other corpora are passed over."""
        spans = {item.id: span for item, span in Shard(self.data, 0).spans()}
        given: set[str] = set()

        def put(key: str, ids: np.ndarray) -> None:
            if span := spans.get(key):
                if len(ids) != span.stop - span.start:
                    frames = f"{len(ids)} frames, but its features have {span.stop - span.start}"
                    raise SenoneError(f"the alignment of {key} has {frames}")
                stream.seek(4 * span.start)
                stream.write(np.ascontiguousarray(ids, np.int32).data)
                given.add(key)

        with open_output(self._alignment_file(self.version + 1)) as stream:
            stream.truncate(4 * self.data.num_frames)
            yield put
        if not given:
            raise SenoneError("none of the data's utterances has an alignment")
        self.use_alignment(self.version + 1)

    def load_alignments(self, entries: Iterable[tuple[str, np.ndarray]]) -> None:
        with self.new_alignment() as put:
            for key, ids in entries:
                put(key, ids)

    def realign(self, align: Callable[[Shard], Mapping[str, np.ndarray | UtteranceError]]) -> dict[str, str]:
        """Utterances that `align` leaves out have no alignment. Returns the reason for each that failed."""

        def of_shard(shard: Shard) -> tuple[bytes, dict[str, str]]:
            found, ids = align(shard), np.zeros(shard.data.num_frames, np.int32)
            for item, span in shard.spans():
                if isinstance(own := found.get(item.id), np.ndarray):
                    ids[span] = own
            return ids.tobytes(), {key: str(own) for key, own in found.items() if isinstance(own, UtteranceError)}

        notes = write_in_parts(self._alignment_file(self.version + 1), of_shard, self.shards, self.workers)
        self.use_alignment(self.version + 1)
        failed = dict(sorted(pair for note in notes for pair in note.items()))
        if len(failed) == len(self.data.items):
            raise SenoneError(f"no utterance could be aligned: {next(iter(failed.values()))}")
        log.debug("%d utterances failed to align: %s", len(failed), some(failed))
        return failed

    def align(self, lexicon: Fst, model: GmmModel, mixtures: Mixtures, options: AlignOptions) -> dict[str, str]:
        """If no frames were loaded, each utterance's are made as it comes, and not kept."""
        aligner, front_end = ForcedAligner(lexicon, model.tree, model.transitions, options), model.front_end

        def align(shard: Shard) -> dict[str, np.ndarray | UtteranceError]:
            found: dict[str, np.ndarray | UtteranceError] = {}
            inputs = shard.utterances() if shard.frames_file else shard.unadapted(front_end)
            for item, frames in zip(shard.data.items, inputs, strict=True):
                try:
                    found[item.id] = aligner.align(aligner.graph(item.words), gmm_scorer(mixtures, frames)).alignment
                except UtteranceError as error:
                    found[item.id] = error
            return found

        return self.realign(align)

    def accumulate(self, model: GmmModel, unadapted: bool = False) -> ModelStats:
        """With `unadapted`, the posteriors still come from the frames, but what is summed has no fMLLR."""

        def of_shard(shard: Shard) -> ModelStats:
            ids, stats = shard.alignment(), MixtureStats.empty(model.mixtures)
            values = np.concatenate(list(shard.unadapted(model.front_end))) if unadapted else None
            stats.add(model.mixtures, shard.frames(), model.transitions.pdf[ids], values)
            return ModelStats(stats, np.bincount(ids, minlength=model.transitions.num_ids + 1))

        return self.workers.reduce(of_shard, self.shards)

    def tree_stats(self, model: TransitionModel, width: int, centre: int, context_free: Sequence[int]) -> TreeStats:
        """`context_free` phones are counted as if they had no neighbours."""

        def events(ids: np.ndarray) -> np.ndarray:
            spans = split_phones(ids, model)
            windows = spans.windows(width, centre)
            windows[is_free[spans.phones]] *= np.arange(width) == centre
            return np.column_stack([windows[spans.phone_of_frame()], classes[ids]])

        def of_shard(shard: Shard) -> TreeStats:
            listed = [np.empty((0, width + 1), np.int32), *(events(ids) for *_, ids in shard.aligned())]
            return TreeStats.of(np.concatenate(listed), shard.frames()[shard.alignment() > 0])

        is_free = np.isin(np.arange(len(model.classes)), context_free)
        classes = model.classes[model.phone, model.hmm_state, model.is_loop.astype(int)]
        return self.workers.reduce(of_shard, self.shards)

    def adapt(self, model: GmmModel, weights: np.ndarray) -> None:
        """Move each speaker's frames, by fMLLR, towards the model. `weights` are by transition id."""
        mixtures, steps = model.mixtures, dict[str, np.ndarray | None]()

        def of_shard(task: tuple[Shard, set[str]]) -> dict[str, TransformStats | np.ndarray | None]:
            """Transforms, but only the statistics of speakers who go on in another shard."""
            shard, unfinished = task
            found: dict[str, TransformStats | np.ndarray | None] = {}
            frames, ids = shard.frames(), shard.alignment()
            for name, span in shard.speakers().items():
                stats = TransformStats.empty(mixtures.dim)
                stats.add(mixtures, frames[span], model.transitions.pdf[ids[span]], weights[ids[span]])
                found[name] = stats if name in unfinished else stats.fmllr()
            return found

        def divided() -> Iterator[tuple[str, TransformStats]]:
            tasks = ((shard, {name for name in shard.speakers() if shards_of[name] > 1}) for shard in self.shards)
            pairs = (pair for found in self.workers.map(of_shard, tasks) for pair in found.items())
            for name, parts in groupby(pairs, lambda pair: pair[0]):
                if isinstance(first := next(parts)[1], TransformStats):
                    for _, part in parts:
                        first.merge(part)  # type: ignore[arg-type]
                    yield name, first
                else:
                    steps[name] = first

        shards_of = Counter(name for shard in self.shards for name in shard.speakers())
        steps |= dict(self.workers.map(lambda pair: (pair[0], pair[1].fmllr()), divided()))
        olds = self.transforms or dict.fromkeys(shards_of, np.eye(mixtures.dim, mixtures.dim + 1))
        moved = {name: compose_affine(step, olds[name]) for name, step in steps.items() if step is not None}
        self.load_frames(model.front_end, olds | moved)

    def mllt(self, model: GmmModel, weights: np.ndarray, every: int) -> np.ndarray:
        """The MLLT transform from every `every`th frame whose weight, by transition id, is not 0."""

        def of_shard(shard: Shard) -> _MlltStats:
            frames, ids = np.ascontiguousarray(shard.frames()[::every]), shard.alignment()[::every]
            pdfs = np.where(weights[ids] > 0, model.transitions.pdf[ids], -1).astype(np.int32)
            stats = _MlltStats(TransformStats.empty(model.mixtures.dim), MixtureStats.empty(model.mixtures))
            stats.transform.add(model.mixtures, frames, pdfs, np.ones(len(pdfs), np.float32))
            stats.mixtures.add(model.mixtures, frames, pdfs)
            return stats

        total = self.workers.reduce(of_shard, self.shards)
        return total.transform.mllt(model.mixtures, total.mixtures)
