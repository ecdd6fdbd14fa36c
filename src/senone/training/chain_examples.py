"""Minibatches for LF-MMI, cut from stored features as they are needed. Nothing is copied to disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import Field

from senone.fst.fst import Fst
from senone.graph.chain import Supervision
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.plan import Plan
from senone.options import Options
from senone.runtime.lanes import WIDTH

_FRAMES_PER_MASK = 50


class ExampleOptions(Options):
    chunk_width: int = Field(300, ge=10)
    """Longer utterances are cut into pieces of at most this many input frames."""
    chunk_left_context: int = Field(40, ge=0)
    """Frames for a recurrence to warm up on, before a piece that does not start its utterance."""
    minibatch_size: int = Field(32, ge=1)
    masked_frames: float = Field(0.06, ge=0, le=0.5)
    """The average share of the frames that are hidden, in short stretches, as in SpecAugment."""


class Take(NamedTuple):
    """One version of an utterance: its key among the features, and its phones."""

    key: str
    supervision: Supervision


class Chunk(NamedTuple):
    take: Take
    first: int
    length: int
    """In output frames."""
    shift: int = 0
    """Input frames by which the features are moved, so that every frame is at the output's times now and then."""


class Share(NamedTuple):
    """The part of a minibatch that one worker takes: at most one chunk for each SIMD lane of the loss."""

    chunks: list[Chunk]
    seed: int | None = None
    """For the masks, or None for no masks."""

    @property
    def starts_utterances(self) -> bool:
        return self.chunks[0].first == 0


@dataclass(frozen=True)
class ChainExamples:
    utterances: list[list[Take]]
    features: Mapping[str, np.ndarray]
    """Normalised, so that the zeros of a mask are the mean."""
    ivectors: Mapping[str, np.ndarray] | None
    ivector_period: int
    normalization: Fst
    subsampling: int
    options: ExampleOptions

    def minibatches(self, seed: Sequence[int], augment: bool = True) -> list[list[Share]]:
        """One pass, over one version of each utterance. Chunks of about the same length go together."""
        rng, most = np.random.default_rng(seed), self.options.chunk_width // self.subsampling
        chunks = []
        for takes in self.utterances:
            take = takes[rng.integers(len(takes))] if augment else takes[0]
            total, shift = (
                take.supervision.num_frames,
                int(rng.integers(self.subsampling)) - self.subsampling // 2,
            )
            cuts = np.linspace(0, total, -(-total // most) + 1).astype(int).tolist()
            chunks += [Chunk(take, a, b - a, shift * augment) for a, b in pairwise(cuts)]
        shares = []
        for initial in (True, False):
            alike = sorted((c for c in chunks if (c.first == 0) == initial), key=lambda c: c.length + 4 * rng.random())
            count = -(-len(alike) // min(WIDTH, self.options.minibatch_size))
            cuts = np.linspace(0, len(alike), count + 1).astype(int).tolist()
            shares += [alike[a:b] for a, b in pairwise(cuts)]
        seeded = [Share(share, int(rng.integers(1 << 62)) if augment else None) for share in shares]
        size = -(-self.options.minibatch_size // WIDTH)
        batches = [seeded[first : first + size] for first in range(0, len(seeded), size)]
        return [batches[index] for index in rng.permutation(len(batches))]

    def inputs(self, share: Share, plan: Plan) -> dict[str, np.ndarray]:
        """[time, batch, dim] for each input. Past an utterance's ends, its first and last frames repeat."""
        extent = (max(chunk.length for chunk in share.chunks) - 1) * self.subsampling + 1
        inputs = {}
        for name, (first, last) in plan.inputs.items():
            table, period = (self.ivectors or {}, self.ivector_period) if name == SIDE_INPUT else (self.features, 1)
            # Online, the i-vector is as far ahead as the network's right context.
            times = np.arange(first, last + extent) + (plan.inputs["input"][1] if name == SIDE_INPUT else 0)
            rows = ((c.take.key, (times + c.first * self.subsampling + c.shift) // period) for c in share.chunks)
            inputs[name] = np.stack([table[key].take(frames, axis=0, mode="clip") for key, frames in rows], axis=1)
        if share.seed is not None:
            (length, batch, _), rng = inputs["input"].shape, np.random.default_rng(share.seed)
            inputs["input"] *= _mask(
                rng, batch, length, max(1, length // _FRAMES_PER_MASK), self.options.masked_frames
            ).T[..., None]
        return inputs

    def numerators(self, share: Share) -> list[Fst]:
        return [c.take.supervision.numerator(c.first, c.length, self.normalization) for c in share.chunks]


def _mask(rng: np.random.Generator, batch: int, size: int, count: int, share: float) -> np.ndarray:
    """[batch, size]: false in `count` random stretches, which on average cover about `share`."""
    widths = rng.uniform(0, 2 * share * size / count, (batch, count, 1))
    starts, places = rng.uniform(0, size - widths.clip(max=size)), np.arange(size)
    return ~((starts <= places) & (places < starts + widths)).any(axis=1)
