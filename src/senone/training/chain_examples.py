"""Minibatches for LF-MMI, cut from stored features as they are needed. Nothing is copied to disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from senone.features.filters import cepstral_matrix
from senone.features.options import MfccOptions
from senone.fst.fst import Fst
from senone.graph.chain import Supervision
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.plan import Plan
from senone.options import Options
from senone.runtime.lanes import WIDTH


class ExampleOptions(Options):
    chunk_width: int = Field(300, ge=10)
    """Longer utterances are cut into pieces of at most this many input frames."""
    chunk_left_context: int = Field(40, ge=0)
    """Frames for a recurrence to warm up on, before a piece that does not start its utterance."""
    minibatch_size: int = Field(32, ge=1)
    masked_bands: float = Field(0.2, ge=0, le=1)
    masked_frames: float = Field(0.1, ge=0, le=1)
    """SpecAugment: the average shares of the mel bands and of the frames that are hidden."""


class Take(NamedTuple):
    """One version of an utterance: its key among the features, and its phones."""

    key: str
    supervision: Supervision


class Chunk(NamedTuple):
    take: Take
    first: int
    count: int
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
    ivectors: Mapping[str, np.ndarray] | None
    ivector_period: int
    mfcc: MfccOptions
    mean: np.ndarray
    """Of all the features: what a mask leaves."""
    normalization: Fst
    subsampling: int
    options: ExampleOptions

    def minibatches(self, seed: Sequence[int], augment: bool = True) -> list[list[Share]]:
        """One pass, over one version of each utterance. Chunks of about the same length go together."""
        rng, most = np.random.default_rng(seed), self.options.chunk_width // self.subsampling
        chunks = []
        for takes in self.utterances:
            take = takes[rng.integers(len(takes))] if augment else takes[0]
            total, shift = take.supervision.num_frames, int(rng.integers(self.subsampling)) - self.subsampling // 2
            cuts = np.linspace(0, total, -(-total // most) + 1).astype(int).tolist()
            chunks += [Chunk(take, a, b - a, shift * augment) for a, b in zip(cuts, cuts[1:], strict=False)]
        shares = []
        for initial in (True, False):
            alike = sorted((c for c in chunks if (c.first == 0) == initial), key=lambda c: c.count + 4 * rng.random())
            count = -(-len(alike) // min(WIDTH, self.options.minibatch_size))
            cuts = np.linspace(0, len(alike), count + 1).astype(int).tolist()
            shares += [alike[a:b] for a, b in zip(cuts, cuts[1:], strict=False)]
        seeded = [Share(share, int(rng.integers(1 << 62)) if augment else None) for share in shares]
        size = -(-self.options.minibatch_size // WIDTH)
        batches = [seeded[first : first + size] for first in range(0, len(seeded), size)]
        return [batches[index] for index in rng.permutation(len(batches))]

    def inputs(self, share: Share, plan: Plan) -> dict[str, np.ndarray]:
        """[time, batch, dim] for each input. Past an utterance's ends, its first and last frames repeat."""
        extent = (max(chunk.count for chunk in share.chunks) - 1) * self.subsampling + 1
        inputs = {}
        for name, (first, last) in plan.inputs.items():
            table, period = (self.ivectors or {}, self.ivector_period) if name == SIDE_INPUT else (self.features, 1)
            # Online, the i-vector is as far ahead as the network's right context.
            times = np.arange(first, last + extent) + (plan.inputs["input"][1] if name == SIDE_INPUT else 0)
            rows = ((c.take.key, (times + c.first * self.subsampling + c.shift) // period) for c in share.chunks)
            inputs[name] = np.stack([table[key].take(frames, axis=0, mode="clip") for key, frames in rows], axis=1)
        if share.seed is not None:
            inputs["input"] = self._masked(inputs["input"], np.random.default_rng(share.seed))
        return inputs

    def numerators(self, share: Share) -> list[Fst]:
        return [c.take.supervision.numerator(c.first, c.count, self.normalization) for c in share.chunks]

    def _masked(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """SpecAugment (Park et al., 2019). Cepstra go back to mel bands for it."""
        (length, batch, dim), bands = frames.shape, self.mfcc.num_mel_bins
        to_cepstra = cepstral_matrix(dim, bands, self.mfcc.cepstral_lifter).astype(np.float32)
        to_bands = to_cepstra / (to_cepstra**2).sum(axis=1, keepdims=True)
        keep_bands = _mask(rng, batch, bands, 2, self.options.masked_bands)
        keep_frames = _mask(rng, batch, length, max(1, length // 100), self.options.masked_frames)
        mixing = (to_bands * keep_bands[:, None]) @ to_cepstra.T
        centred = (frames - self.mean).transpose(1, 0, 2) @ mixing * keep_frames[..., None]
        return np.add(centred.transpose(1, 0, 2), self.mean, order="C")


def _mask(rng: np.random.Generator, batch: int, size: int, count: int, share: float) -> np.ndarray:
    """[batch, size]: false in `count` random stretches, which on average cover about `share`."""
    widths = rng.uniform(0, 2 * share * size / count, (batch, count, 1))
    starts, places = rng.uniform(0, size - widths.clip(max=size)), np.arange(size)
    return ~((starts <= places) & (places < starts + widths)).any(axis=1)
