"""A corpus as GMM training goes over it: frames and their alignment, end to end in scratch files."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile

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
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.search.forced import AlignOptions, ForcedAligner
from senone.search.scorers import gmm_scorer
from senone.training.dataset import Dataset, Item


def scratch_array(folder: Path, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros in a nameless file, so that memory does not grow with the corpus."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder) as stream:
        size, zeros = int(np.prod(shape)) * np.dtype(dtype).itemsize, bytes(1 << 20)
        # Claimed now: a full disk under a sparse map would end the process without a message.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(stream.fileno(), 0, size)
        else:
            stream.writelines(zeros[: size - done] for done in range(0, size, len(zeros)))
            stream.flush()
        return np.asarray(np.memmap(stream, dtype, "r+", shape=shape))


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


class AlignedFrames:
    """`alignment` is 0 for the frames of an utterance that has none."""

    def __init__(self, data: Dataset, folder: Path, workers: Workers):
        self.data, self.workers, self._folder = data, workers, folder
        ends = accumulate(item.num_frames for item in data.items)
        self._spans = {item.id: slice(end - item.num_frames, end) for item, end in zip(data.items, ends, strict=True)}
        self.shards = data.shards()
        self.alignment = scratch_array(folder, (data.num_frames,), np.int32)
        self.frames = np.empty((0, 0), np.float32)
        self.transforms: dict[str, np.ndarray] = {}
        """Each speaker's fMLLR transform, which `frames` have been through."""

    def span(self, items: Item | Sequence[Item]) -> slice:
        """The frames of an utterance, or of a run of them."""
        if isinstance(items, Item):
            return self._spans[items.id]
        return slice(self._spans[items[0].id].start, self._spans[items[-1].id].stop)

    def aligned(self, items: Sequence[Item]) -> list[Item]:
        return [item for item in items if self.alignment[self.span(item).start]]

    def alignments(self) -> dict[str, np.ndarray]:
        return {item.id: self.alignment[self.span(item)] for item in self.aligned(self.data.items)}

    def for_each(self, work: Callable[[Item], object]) -> None:
        list(self.workers.map(lambda shard: [work(item) for item in shard], self.shards))

    def unadapted(self, front_end: FrontEnd, item: Item) -> np.ndarray:
        return front_end.apply(self.data.features[item.id], self.data.cmvn[item.speaker])

    def load_frames(self, front_end: FrontEnd, transforms: Mapping[str, np.ndarray] | None = None) -> None:
        dim = self.unadapted(front_end, self.data.items[0]).shape[1]
        if self.frames.shape[1] != dim:
            self.frames = scratch_array(self._folder, (len(self.alignment), dim), np.float32)
        self.transforms = (
            {name: transforms.get(name, np.eye(dim, dim + 1)) for name in self.data.speakers()} if transforms else {}
        )

        def load(item: Item) -> None:
            frames = self.unadapted(front_end, item)
            self.frames[self.span(item)] = (
                Transform(dim, self.transforms[item.speaker]).push(frames) if transforms else frames
            )

        self.for_each(load)

    def load_alignments(self, alignments: Mapping[str, np.ndarray]) -> None:
        for item in self.data.items:
            if item.id in alignments:
                if len(alignments[item.id]) != item.num_frames:
                    frames = f"{len(alignments[item.id])} frames, but its features have {item.num_frames}"
                    raise SenoneError(f"the alignment of {item.id} has {frames}")
                self.alignment[self.span(item)] = alignments[item.id]
        if not self.aligned(self.data.items):
            raise SenoneError("none of the data's utterances has an alignment")

    def align(self, lexicon: Fst, model: GmmModel, mixtures: Mixtures, options: AlignOptions) -> dict[str, str]:
        """Align all utterances again. Returns the reason for each that failed.

        If no frames were loaded, each utterance's are made as it comes, and not kept.
        """
        aligner, failed = ForcedAligner(lexicon, model.tree, model.transitions, options), {}

        def align(item: Item) -> None:
            span = self.span(item)
            frames = self.frames[span] if self.frames.size else self.unadapted(model.front_end, item)
            try:
                self.alignment[span] = aligner.align(aligner.graph(item.words), gmm_scorer(mixtures, frames)).alignment
            except UtteranceError as error:
                self.alignment[span], failed[item.id] = 0, str(error)

        self.for_each(align)
        if len(failed) == len(self.data.items):
            raise SenoneError(f"no utterance could be aligned: {next(iter(failed.values()))}")
        log.debug("%d utterances failed to align: %s", len(failed), some(sorted(failed)))
        return dict(sorted(failed.items()))

    def accumulate(self, model: GmmModel, unadapted: bool = False) -> ModelStats:
        """With `unadapted`, the posteriors still come from the frames, but what is summed has no fMLLR."""

        def of_shard(shard: list[Item]) -> ModelStats:
            span, stats = self.span(shard), MixtureStats.empty(model.mixtures)
            values = np.concatenate([self.unadapted(model.front_end, item) for item in shard]) if unadapted else None
            stats.add(model.mixtures, self.frames[span], model.transitions.pdf[self.alignment[span]], values)
            return ModelStats(stats, np.bincount(self.alignment[span], minlength=model.transitions.num_ids + 1))

        return self.workers.reduce(of_shard, self.shards)

    def tree_stats(self, model: TransitionModel, width: int, centre: int, context_free: Sequence[int]) -> TreeStats:
        """`context_free` phones are counted as if they had no neighbours."""

        def events(item: Item) -> np.ndarray:
            ids = self.alignment[self.span(item)]
            spans = split_phones(ids, model)
            windows = spans.windows(width, centre)
            windows[is_free[spans.phones]] *= np.arange(width) == centre
            return np.column_stack([windows[spans.phone_of_frame()], classes[ids]])

        def of_shard(shard: list[Item]) -> TreeStats:
            span = self.span(shard)
            listed = [np.empty((0, width + 1), np.int32), *map(events, self.aligned(shard))]
            return TreeStats.of(np.concatenate(listed), self.frames[span][self.alignment[span] > 0])

        is_free = np.isin(np.arange(len(model.classes)), context_free)
        classes = model.classes[model.phone, model.hmm_state, model.is_loop.astype(int)]
        return self.workers.reduce(of_shard, self.shards)

    def _transform_stats(self, model: GmmModel, mixtures: Mixtures, weights: np.ndarray, span: slice) -> TransformStats:
        stats, ids = TransformStats.empty(mixtures.dim), self.alignment[span]
        stats.add(mixtures, self.frames[span], model.transitions.pdf[ids], weights[ids])
        return stats

    def adapt(self, model: GmmModel, mixtures: Mixtures, weights: np.ndarray) -> None:
        """Move each speaker's frames, by fMLLR, towards `mixtures`. `weights` are by transition id."""
        dim = mixtures.dim

        def adapt(speaker: tuple[str, list[Item]]) -> tuple[str, np.ndarray]:
            name, items = speaker
            old, step = (
                self.transforms.get(name, np.eye(dim, dim + 1)),
                self._transform_stats(model, mixtures, weights, self.span(items)).fmllr(),
            )
            if step is None:
                return name, old
            self.transform(step, items)
            return name, compose_affine(step, old)

        self.transforms = dict(self.workers.map(adapt, self.data.speakers().items()))

    def transform(self, matrix: np.ndarray, items: Sequence[Item]) -> None:
        stream, span = Transform(self.frames.shape[1], matrix), self.span(items)
        for first in range(span.start, span.stop, 1 << 14):
            block = self.frames[first : min(span.stop, first + (1 << 14))]
            block[:] = stream.push(block)

    def mllt(self, model: GmmModel, weights: np.ndarray, every: int) -> np.ndarray:
        """The MLLT transform from every `every`th frame whose weight, by transition id, is not 0."""

        def of_shard(shard: list[Item]) -> _MlltStats:
            span = self.span(shard)
            frames, ids = np.ascontiguousarray(self.frames[span][::every]), self.alignment[span][::every]
            pdfs = np.where(weights[ids] > 0, model.transitions.pdf[ids], -1).astype(np.int32)
            stats = _MlltStats(TransformStats.empty(model.mixtures.dim), MixtureStats.empty(model.mixtures))
            stats.transform.add(model.mixtures, frames, pdfs, np.ones(len(pdfs), np.float32))
            stats.mixtures.add(model.mixtures, frames, pdfs)
            return stats

        total = self.workers.reduce(of_shard, self.shards)
        matrix = total.transform.mllt(model.mixtures, total.mixtures)
        list(self.workers.map(partial(self.transform, matrix), self.shards))
        return matrix
