"""Maximum-likelihood estimation of mixtures from aligned frames, and their growth by splitting."""

import heapq
from dataclasses import dataclass

import numpy as np

from senone.gmm.mixtures import Mixtures
from senone.runtime.jit import summing_helper, summing_kernel

MIN_VARIANCE = 1e-3
_MIN_WEIGHT = 1e-5
_FRAMES_FOR_A_SPLIT = 20  # a pdf gets at most one Gaussian for every so many frames
_NEGLIGIBLE = 1e-5


@dataclass
class MixtureStats:
    counts: np.ndarray
    moments: np.ndarray
    """[Gaussians, 2 dim]: the sums of x and of x²."""
    log_likelihood: float = 0.0

    @classmethod
    def empty(cls, mixtures: Mixtures) -> "MixtureStats":
        return cls(np.zeros(len(mixtures.weights)), np.zeros(mixtures.linear.shape))

    def add(self, mixtures: Mixtures, frames: np.ndarray, pdfs: np.ndarray, values: np.ndarray | None = None) -> None:
        """Share each frame among the Gaussians of its pdf, or skip it if that is -1.

        What is summed is `values`, by default the frames themselves.
        """
        mixtures.check_frames(frames)
        model = mixtures.offsets, mixtures.constants, mixtures.linear
        summed = frames if values is None else values
        self.log_likelihood += _accumulate(frames, summed, pdfs, *model, self.counts, self.moments)

    def merge(self, other: "MixtureStats") -> None:
        self.counts += other.counts
        self.moments += other.moments
        self.log_likelihood += other.log_likelihood

    def pdf_counts(self, mixtures: Mixtures) -> np.ndarray:
        return np.add.reduceat(self.counts, mixtures.offsets[:-1])

    def update(self, old: Mixtures, min_count: float = 10) -> Mixtures:
        """Gaussians with under `min_count` frames go, except each pdf's best, which then stays as it was."""
        counts, pdf_of = self.counts, old.pdf_of
        enough = (counts > min_count) & (counts > _MIN_WEIGHT * self.pdf_counts(old)[pdf_of])
        means, squares = np.hsplit(self.moments / np.maximum(counts, 1e-10)[:, None], 2)
        variances = np.where(enough[:, None], np.maximum(squares - means**2, MIN_VARIANCE), old.variances)
        means = np.where(enough[:, None], means, old.means)
        kept = enough.copy()
        kept[np.lexsort((counts, pdf_of))[old.offsets[1:] - 1]] = True
        weights = np.maximum(counts[kept], 1e-10)
        weights /= np.bincount(pdf_of[kept], weights)[pdf_of[kept]]
        offsets = np.searchsorted(pdf_of[kept], np.arange(old.num_pdfs + 1))
        return Mixtures(offsets, weights, means[kept], variances[kept])


def single_gaussians(stats: np.ndarray, min_variance: float = 0.01) -> Mixtures:
    """One Gaussian for each row of [count, sums, sums of squares]. A row with no frames gets that of all."""
    stats = np.where(stats[:, :1] >= 2, stats, stats.sum(axis=0))
    means, squares = np.hsplit(stats[:, 1:] / stats[:, :1], 2)
    return Mixtures(np.arange(len(stats) + 1), np.ones(len(stats)), means, np.maximum(squares - means**2, min_variance))


def allot(counts: np.ndarray, total: int, power: float, min_count: float) -> np.ndarray:
    """Share `total` components among pdfs in proportion to a power of their counts, at least one each."""
    sizes, claims = [1] * len(counts), (counts**power).tolist()
    queue = [(-claim, pdf) for pdf, claim in enumerate(claims)]
    heapq.heapify(queue)
    spare, frames = total - len(counts), counts.tolist()
    while queue and spare > 0:
        _, pdf = heapq.heappop(queue)
        if (sizes[pdf] + 1) * min_count < frames[pdf]:
            sizes[pdf], spare = sizes[pdf] + 1, spare - 1
            heapq.heappush(queue, (-claims[pdf] / sizes[pdf], pdf))
    return np.array(sizes)


def split(mixtures: Mixtures, counts: np.ndarray, total: int, power: float, rng: np.random.Generator) -> Mixtures:
    """Grow towards `total` Gaussians. Each pdf's heaviest splits in two, which move apart at random."""
    missing = allot(counts, total, power, _FRAMES_FOR_A_SPLIT) - np.diff(mixtures.offsets)
    while (missing > 0).any():
        heaviest = np.lexsort((mixtures.weights, mixtures.pdf_of))[mixtures.offsets[1:] - 1][missing > 0]
        copies = np.ones(len(mixtures.weights), np.int64)
        copies[heaviest] = 2
        means, variances = mixtures.means.repeat(copies, axis=0), mixtures.variances.repeat(copies, axis=0)
        second = np.cumsum(copies)[heaviest] - 1
        step = 0.1 * np.sqrt(variances[second]) * rng.standard_normal((len(second), mixtures.dim))
        means[second] += step
        means[second - 1] -= step
        offsets = np.concatenate([[0], np.cumsum(copies)])[mixtures.offsets]
        mixtures = Mixtures(offsets, (mixtures.weights / copies).repeat(copies), means, variances)
        missing -= 1
    return mixtures


@summing_helper
def posteriors(
    frame: np.ndarray, constants: np.ndarray, linear: np.ndarray, powers: np.ndarray, out: np.ndarray
) -> float:
    """Fill `out` with each Gaussian's share of `frame`, and return the log-likelihood. `powers` is scratch."""
    dim = len(frame)
    for d in range(dim):
        powers[d], powers[dim + d] = frame[d], frame[d] * frame[d]
    peak = total = np.float32(0)
    for g in range(len(constants)):
        score = constants[g]
        for k in range(2 * dim):
            score += linear[g, k] * powers[k]
        out[g], peak = score, max(peak, score) if g else score
    for g in range(len(constants)):
        out[g] = np.exp(out[g] - peak)
        total += out[g]
    for g in range(len(constants)):
        out[g] /= total
    return peak + np.log(total)


@summing_kernel
def _accumulate(
    frames: np.ndarray,
    values: np.ndarray,
    pdfs: np.ndarray,
    offsets: np.ndarray,
    constants: np.ndarray,
    linear: np.ndarray,
    counts: np.ndarray,
    moments: np.ndarray,
) -> float:
    dim, log_likelihood = values.shape[1], 0.0
    powers, shares = np.empty(2 * dim, np.float32), np.empty(len(constants), np.float32)
    for t in range(min(len(frames), len(pdfs))):
        if pdfs[t] < 0:
            continue
        begin, end = offsets[pdfs[t]], offsets[pdfs[t] + 1]
        log_likelihood += posteriors(frames[t], constants[begin:end], linear[begin:end], powers, shares)
        for d in range(dim):
            powers[d], powers[dim + d] = values[t, d], values[t, d] * values[t, d]
        for g in range(end - begin):
            if shares[g] > _NEGLIGIBLE:
                share, row = np.float64(shares[g]), moments[begin + g]
                counts[begin + g] += share
                for k in range(2 * dim):
                    row[k] += share * powers[k]
    return log_likelihood
