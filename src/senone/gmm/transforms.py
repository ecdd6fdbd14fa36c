"""Maximum-likelihood transforms of features: fMLLR for a speaker, MLLT for everyone (Gales, 1998 and 1999).

Both maximise  count * log|det A| + sum over rows d of (w_d . k_d - w_d G_d w_d / 2), one row at a time.
For fMLLR, W = [A b] acts on [x 1]. For MLLT, W = A acts on the distance from each Gaussian's mean, and k is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senone.features.context import Transform
from senone.gmm.estimation import MixtureStats, posteriors
from senone.gmm.mixtures import Mixtures
from senone.runtime.jit import summing_kernel

MIN_FMLLR_FRAMES = 500

_BLOCK = 512
_FMLLR_ROUNDS = 2
_FMLLR_SWEEPS, _MLLT_SWEEPS = 40, 200


@dataclass
class TransformStats:
    count: float
    linear: np.ndarray
    """k: [dim, dim + 1]"""
    packed: np.ndarray
    """The lower triangle of each G: [dim, (dim + 1)(dim + 2) / 2]"""

    @classmethod
    def empty(cls, dim: int) -> "TransformStats":
        return cls(0.0, np.zeros((dim, dim + 1)), np.zeros((dim, (dim + 1) * (dim + 2) // 2)))

    def add(self, mixtures: Mixtures, frames: np.ndarray, pdfs: np.ndarray, weights: np.ndarray) -> None:
        mixtures.check_frames(frames)
        used = np.flatnonzero((weights > 0) & (pdfs >= 0))
        dim = mixtures.dim
        for first in range(0, len(used), _BLOCK):
            rows = used[first : first + _BLOCK]
            expected = np.zeros((len(rows), 2 * dim), np.float32)
            products = np.empty((len(rows), self.packed.shape[1]), np.float32)
            _expect(
                frames[rows],
                pdfs[rows],
                mixtures.offsets,
                mixtures.constants,
                mixtures.linear,
                expected,
                products,
            )
            expected *= weights[rows, None]
            self.linear += expected[:, :dim].T @ products[:, -dim - 1 :]
            self.packed -= 2 * (expected[:, dim:].T @ products)
            self.count += weights[rows].sum()

    def merge(self, other: "TransformStats") -> None:
        self.count += other.count
        self.linear += other.linear
        self.packed += other.packed

    def _quadratic(self) -> np.ndarray:
        dim, size = self.linear.shape
        rows, columns = np.tril_indices(size)
        full = np.empty((dim, size, size))
        full[:, rows, columns] = full[:, columns, rows] = self.packed
        return full

    def fmllr(self, min_count: float = MIN_FMLLR_FRAMES) -> np.ndarray | None:
        """The transform [dim, dim + 1], or None where there are too few frames for one."""
        return _solve(self.count, self.linear, self._quadratic(), _FMLLR_SWEEPS) if self.count >= min_count else None

    def mllt(self, mixtures: Mixtures, moments: MixtureStats) -> np.ndarray:
        """The transform [dim, dim], given the Gaussians' statistics over the same frames."""
        dim, means = mixtures.dim, mixtures.means
        quadratic = self._quadratic()[:, :dim, :dim].copy()
        halfway = moments.moments[:, :dim] - 0.5 * moments.counts[:, None] * means
        for d in range(dim):
            cross = (halfway / mixtures.variances[:, d, None]).T @ means
            quadratic[d] -= cross + cross.T
        solved = _solve(self.count, np.zeros((dim, dim)), quadratic, _MLLT_SWEEPS)
        return np.eye(dim) if solved is None else solved


class Evidence(NamedTuple):
    """Frames, with the pdf that each is taken for and how much it counts."""

    frames: np.ndarray
    pdfs: np.ndarray
    weights: np.ndarray


def estimate_fmllr(
    mixtures: Mixtures, evidence: Sequence[Evidence], transform: np.ndarray | None = None
) -> np.ndarray | None:
    """A speaker's transform, going on from `transform` if there is one, and unchanged if there is too little speech.

    Each round takes its Gaussians' posteriors from the round before.
    """
    for _ in range(_FMLLR_ROUNDS):
        current = np.eye(mixtures.dim, mixtures.dim + 1) if transform is None else transform
        stats, moved = TransformStats.empty(mixtures.dim), Transform(mixtures.dim, current)
        for frames, pdfs, weights in evidence:
            stats.add(mixtures, moved.push(frames), pdfs, weights)
        if (step := stats.fmllr()) is None:
            break
        transform = compose_affine(step, current)
    return transform


def compose_affine(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The transform that applies `inner` and then `outer`. Each has its offset as its last column."""
    return outer @ np.vstack([inner, np.eye(inner.shape[1])[-1]])


def _solve(count: float, linear: np.ndarray, quadratic: np.ndarray, sweeps: int) -> np.ndarray | None:
    """None where the frames span too few directions, as those of a constant signal do."""
    ridge = 1e-9 * np.einsum("dii->d", quadratic)[:, None, None] * np.eye(linear.shape[1])
    transform = np.eye(*linear.shape)
    try:
        _sweep(float(count), linear, np.linalg.inv(quadratic + ridge), sweeps, transform, np.eye(len(linear)))
    except np.linalg.LinAlgError:
        return None
    return transform if np.isfinite(transform).all() else None


@summing_kernel
def _expect(
    frames: np.ndarray,
    pdfs: np.ndarray,
    offsets: np.ndarray,
    constants: np.ndarray,
    linear: np.ndarray,
    expected: np.ndarray,
    products: np.ndarray,
) -> None:
    """For each frame: its Gaussians' coefficients averaged by posterior, and the lower triangle of [x 1]ᵀ[x 1]."""
    dim = frames.shape[1]
    powers, shares = np.empty(2 * dim, np.float32), np.empty(len(constants), np.float32)
    for t in range(len(frames)):
        begin, end = offsets[pdfs[t]], offsets[pdfs[t] + 1]
        posteriors(frames[t], constants[begin:end], linear[begin:end], powers, shares)
        for g in range(end - begin):
            share, coefficients, total = shares[g], linear[begin + g], expected[t]
            for k in range(2 * dim):
                total[k] += share * coefficients[k]
        powers[dim] = 1
        for i in range(dim + 1):
            row, value = products[t, i * (i + 1) // 2 :], powers[i]
            for j in range(i + 1):
                row[j] = value * powers[j]


@summing_kernel
def _sweep(
    count: float,
    linear: np.ndarray,
    inverses: np.ndarray,
    sweeps: int,
    transform: np.ndarray,
    cofactors: np.ndarray,
) -> None:
    """Each row's optimum is G⁻¹(a c + k), for the row c of `cofactors` (A⁻ᵀ) and a root a of a quadratic."""
    dim, size = linear.shape
    along, fixed, change = np.empty(size), np.zeros((dim, size)), np.empty(size)
    for d in range(dim):
        for i in range(size):
            for j in range(size):
                fixed[d, i] += inverses[d, i, j] * linear[d, j]
    for step in range(sweeps * dim):
        d = step % dim
        own, square, cross = cofactors[d], 0.0, 0.0
        for i in range(size):
            total = 0.0
            for j in range(dim):
                total += inverses[d, i, j] * own[j]
            along[i] = total
        for i in range(dim):
            square += own[i] * along[i]
            cross += own[i] * fixed[d, i]
        # Of the two roots, the one with the sign of `cross` is the maximum.
        root = (np.copysign(np.sqrt(cross * cross + 4 * square * count), cross) - cross) / (2 * square)
        for i in range(size):
            change[i] = root * along[i] + fixed[d, i] - transform[d, i]
            transform[d, i] += change[i]
        # Sherman-Morrison: one row of A has changed.
        for j in range(dim):
            own[j] /= root * square + cross
        for i in range(dim):
            if i != d:
                overlap, other = 0.0, cofactors[i]
                for j in range(dim):
                    overlap += change[j] * other[j]
                for j in range(dim):
                    other[j] -= overlap * own[j]
