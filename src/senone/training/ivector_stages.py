"""Training of the three parts behind online i-vectors: a PCA transform, a diagonal UBM and the extractor."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from senone.features.cmvn import OnlineCmvn, OnlineCmvnOptions
from senone.features.context import Splice, SpliceOptions
from senone.features.stream import run
from senone.gmm.estimation import MixtureStats, split
from senone.gmm.extractor import Extractor, ExtractorStats
from senone.gmm.ivector_kernels import sum_by_gaussian
from senone.gmm.ivectors import IvectorModel, IvectorOptions, UbmInput
from senone.gmm.lda import LdaStats
from senone.gmm.mixtures import Mixtures
from senone.io.files import open_output
from senone.io.locks import SCRATCH
from senone.options import Options, Words
from senone.runtime.progress import progress
from senone.runtime.workers import Workers
from senone.training.dataset import Dataset, seed_of, sum_stats

_BLOCK = 8192  # frames
_UTTERANCES_AT_ONCE = 128


class PcaOptions(Options):
    dim: int = Field(40, ge=1)
    splice_opts: Annotated[SpliceOptions, Words] = SpliceOptions(left_context=3, right_context=3)
    max_utts: int = Field(5000, ge=1)
    subsample: int = Field(5, ge=1)
    normalize_variance: bool = True
    normalize_mean: bool = True


class UbmOptions(Options):
    num_frames: int = Field(500_000, ge=1)
    """How many frames the UBM is grown on."""
    num_iters_init: int = Field(20, ge=1)
    initial_gauss_proportion: float = Field(0.5, gt=0, le=1)
    num_iters: int = Field(4, ge=0)
    """Passes over all the data after that."""
    subsample: int = Field(2, ge=1)


class ExtractorOptions(Options):
    ivector_dim: int = Field(100, ge=1, le=1000)
    num_iters: int = Field(10, ge=1)
    num_gselect: int = Field(5, ge=1, le=100)
    min_post: float = Field(0.025, ge=0, lt=1)
    posterior_scale: float = Field(0.1, gt=0)
    subsample: int = Field(2, ge=1)
    online_cmvn_iextractor: bool = False


def global_stats(data: Dataset, workers: Workers) -> np.ndarray:
    return sum(workers.map(lambda shard: sum_stats(shard.utterances()), data.shards()), np.zeros(()))


def train_pca(data: Dataset, cmvn: OnlineCmvnOptions, options: PcaOptions, workers: Workers) -> UbmInput:
    overall = global_stats(data, workers)
    chosen = set(sorted((item.id for item in data.items), key=seed_of)[: options.max_utts])

    def spliced(raw: np.ndarray) -> np.ndarray:
        frames = run(OnlineCmvn(overall, cmvn), raw)
        return run(Splice(frames.shape[1], options.splice_opts), frames)[:: options.subsample]

    def of_shard(shard: Dataset) -> LdaStats:
        frames = np.concatenate(list(map(spliced, shard.utterances())))
        return LdaStats.of(frames, np.zeros(len(frames), int), 1)

    stats = workers.reduce(of_shard, data.where(lambda item: item.id in chosen).shards())
    matrix = stats.pca(options.dim, options.normalize_variance, options.normalize_mean)
    return UbmInput(overall, cmvn, options.splice_opts, matrix)


def _ubm_stats(ubm: Mixtures, frames: np.ndarray) -> MixtureStats:
    """With one big mixture, matrix products beat a walk over each frame's Gaussians."""
    stats = MixtureStats.empty(ubm)
    for first in range(0, len(frames), 1024):
        block = frames[first : first + 1024]
        powers = np.hstack([block, block * block])
        shares = powers @ ubm.linear.T + ubm.constants
        shares -= shares.max(axis=1, keepdims=True)
        np.exp(np.maximum(shares, -30, out=shares), out=shares)
        shares /= shares.sum(axis=1, keepdims=True)
        stats.merge(MixtureStats(shares.sum(axis=0), shares.T @ powers))
    return stats


def train_ubm(data: Dataset, source: UbmInput, gaussians: int, options: UbmOptions, workers: Workers) -> Mixtures:
    """Start from random frames as means, and grow by splitting over the first half of the iterations."""

    def frames_of(shard: Dataset) -> np.ndarray:
        return np.concatenate([source.normalised(raw)[:: options.subsample] for raw in shard.utterances()])

    def of_shard(ubm: Mixtures, shard: Dataset) -> MixtureStats:
        return _ubm_stats(ubm, frames_of(shard))

    rng = np.random.default_rng(0)
    some = data.first_frames(options.num_frames * options.subsample)
    sample = np.concatenate(list(workers.map(frames_of, some.shards())))
    blocks = np.array_split(sample, 1 + len(sample) // _BLOCK)
    count = int(np.clip(gaussians * options.initial_gauss_proportion, 1, len(sample)))
    means = rng.choice(sample, count, replace=False).astype(float)
    variances = sample.var(axis=0, dtype=float) + 1e-6
    ubm = Mixtures(np.array([0, count]), np.full(count, 1 / count), means, np.tile(variances, (count, 1)))
    with progress("UBM", options.num_iters_init + options.num_iters) as advance:
        for iteration in range(1, options.num_iters_init + 1):
            ubm = workers.here.reduce(partial(_ubm_stats, ubm), blocks).update(ubm)
            if iteration < options.num_iters_init:
                goal = count + (gaussians - count) * min(1, 2 * iteration / options.num_iters_init)
                ubm = split(ubm, np.array([len(sample)], float), int(goal), 1, rng)
            advance(1)
        for _ in range(options.num_iters):
            ubm = workers.reduce(partial(of_shard, ubm), data.shards()).update(ubm)
            advance(1)
    return ubm


@dataclass
class _Scatter:
    values: np.ndarray

    def merge(self, other: "_Scatter") -> None:
        self.values += other.values


def train_extractor(
    data: Dataset, source: UbmInput, ubm: Mixtures, scratch: Path, options: ExtractorOptions, workers: Workers
) -> IvectorModel:
    """The UBM's posteriors never change, so each utterance is summed up once and iterations read only those sums."""
    extractor = Extractor.initial(ubm, options.ivector_dim, np.random.default_rng(0))
    shared, scale = IvectorOptions.among(dict(options)), options.posterior_scale * options.subsample
    model, shards = IvectorModel(source, ubm, extractor, shared), data.shards()
    files = [scratch.absolute() / SCRATCH / f"sums.{number}.npz" for number in range(len(shards))]

    def sum_up(task: tuple[Dataset, Path]) -> _Scatter:
        shard, path = task
        scatter = np.zeros(model.extractor.precisions.shape)
        counts = np.zeros((len(shard.items), len(ubm.weights)), np.float32)
        sums = np.zeros((*counts.shape, ubm.dim), np.float32)
        for row, raw in enumerate(shard.utterances()):
            normalised = source.normalised(raw)
            values = normalised if options.online_cmvn_iextractor else run(source.projection(), raw)
            frames = values[:: options.subsample].copy(), *model.select(normalised[:: options.subsample].copy())
            sum_by_gaussian(frames, float(options.min_post), float(scale), counts[row], sums[row], scatter)
        with open_output(path) as stream:
            np.savez(stream, counts, sums)
        return _Scatter(scatter)

    def of_file(extractor: Extractor, path: Path) -> ExtractorStats:
        with np.load(path) as stored:
            counts, sums = stored.values()
        rows = (slice(first, first + _UTTERANCES_AT_ONCE) for first in range(0, len(counts), _UTTERANCES_AT_ONCE))
        return Workers().reduce(lambda some: ExtractorStats.of(extractor, counts[some], sums[some]), rows)

    scatter = workers.reduce(sum_up, list(zip(shards, files, strict=True))).values
    with progress("i-vector extractor", options.num_iters) as advance:
        for _ in range(options.num_iters):
            extractor = workers.reduce(partial(of_file, extractor), files).update(extractor, scatter)
            advance(1)
    return IvectorModel(source, ubm, extractor, shared)
