"""Diagonal-covariance Gaussian mixtures, one for each pdf, in flat arrays.

A Gaussian's weighted log-likelihood is linear in [x, x²]:

    log w N(x) = g + (mean / variance) . x - (0.5 / variance) . x²

That is how it is stored and estimated. Scores are taken as the peak less a squared distance, which costs the same two
multiply-adds for each dimension, and does not lose a narrow Gaussian's third decimal in float32.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.io.kaldi import Reader, Writer
from senone.runtime import lanes
from senone.runtime.jit import lean_helper, lean_kernel
from senone.runtime.lanes import WIDTH

BLOCK = 2 * WIDTH
"""Frames are scored this many at a time, one in each SIMD lane."""


class Gaussians(NamedTuple):
    """`Mixtures` as kernels take them."""

    offsets: np.ndarray
    peaks: np.ndarray
    rulers: np.ndarray
    """[Gaussians, dim, 2]: the scale and the offset that turn each x into its distance from the mean."""
    scratch: np.ndarray
    """A row for each dimension of a block of frames, and then one for each of a pdf's Gaussians."""


@dataclass(frozen=True, eq=False)
class Mixtures:
    offsets: np.ndarray
    """The Gaussians of pdf p are those from `offsets[p]` up to `offsets[p + 1]`."""
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def num_pdfs(self) -> int:
        return len(self.offsets) - 1

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    @cached_property
    def pdf_of(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_pdfs), np.diff(self.offsets))

    @cached_property
    def constants(self) -> np.ndarray:
        spread = (np.log(2 * np.pi * self.variances) + self.means**2 / self.variances).sum(axis=1)
        return (np.log(np.maximum(self.weights, 1e-30)) - 0.5 * spread).astype(np.float32)

    @cached_property
    def linear(self) -> np.ndarray:
        """[Gaussians, 2 dim]: the coefficients of x and x²."""
        return np.hstack([self.means / self.variances, -0.5 / self.variances]).astype(np.float32)

    def check_frames(self, frames: np.ndarray) -> None:
        if frames.shape[1] != self.dim:
            raise SenoneError(f"the features have dimension {frames.shape[1]}, but the model's have {self.dim}")

    @cached_property
    def _for_scoring(self) -> tuple[np.ndarray, np.ndarray, int]:
        scales = np.sqrt(0.5 / self.variances)
        peaks = self.constants + np.square(scales * self.means).sum(axis=1)
        rulers = np.stack([scales, -scales * self.means], axis=2, dtype=np.float32)
        return peaks.astype(np.float32), rulers, int(np.diff(self.offsets).max())

    def gaussians(self) -> Gaussians:
        """For one thread."""
        peaks, rulers, most = self._for_scoring
        return Gaussians(self.offsets, peaks, rulers, np.zeros((self.dim + most + 1, BLOCK), np.float32))

    def score(self, frames: np.ndarray) -> np.ndarray:
        """Log-likelihoods [frames, pdfs]."""
        self.check_frames(frames)
        out = np.empty((len(frames), self.num_pdfs), np.float32)
        _score(self.gaussians(), frames, out)
        return out

    def apart(self) -> "Mixtures":
        """With each Gaussian as a pdf of its own."""
        return Mixtures(np.arange(len(self.weights) + 1), self.weights, self.means, self.variances)

    def boosted(self, pdfs: np.ndarray, factor: float) -> "Mixtures":
        """With the likelihoods of `pdfs` multiplied by `factor`."""
        weights = self.weights * np.where(np.isin(self.pdf_of, pdfs), factor, 1)
        return Mixtures(self.offsets, weights, self.means, self.variances)

    @classmethod
    def read(cls, reader: Reader) -> "Mixtures":
        """An acoustic model's GMMs, or a single GMM."""
        count = 1
        if reader.accept("<DIMENSION>"):
            reader.integer()
            count = reader.expect("<NUMPDFS>").count()
        parts, constants = [], [np.empty(0, np.float32)]
        for _ in range(count):
            if reader.expect("<DiagGMM>").accept("<GCONSTS>"):
                constants.append(reader.stored_array())
            weights = reader.expect("<WEIGHTS>").stored_array()
            scaled_means = reader.expect("<MEANS_INVVARS>").stored_array()
            precisions = reader.expect("<INV_VARS>").stored_array()
            reader.expect("</DiagGMM>")
            reader.check(0 < len(weights) == len(scaled_means) == len(precisions), "a GMM is damaged")
            parts.append((weights, scaled_means, precisions))
        weights, scaled_means, precisions = (np.concatenate(arrays, dtype=float) for arrays in zip(*parts, strict=True))
        finite = all(np.isfinite(values).all() for values in (weights, scaled_means, precisions))
        shaped = weights.ndim == 1 and precisions.ndim == 2 and precisions.shape == scaled_means.shape
        reader.check(finite and shaped and precisions.min() > 0, "a GMM is damaged")
        offsets = np.cumsum([0, *(len(part[0]) for part in parts)])
        mixtures = cls(offsets, weights, scaled_means / precisions, 1 / precisions)
        # The constants follow from the rest, but Kaldi's are rounded in their third decimal, and so are its scores.
        stored = np.concatenate(constants)
        if len(stored) == len(weights) and np.allclose(stored, mixtures.constants):
            mixtures.constants[:] = stored
        return mixtures

    def write(self, out: Writer) -> None:
        out.token("<DIMENSION>").integer(self.dim).token("<NUMPDFS>").integer(self.num_pdfs)
        self.write_bare(out)

    def write_bare(self, out: Writer) -> None:
        """The GMMs with no header: how a single one, such as a UBM, is stored."""
        fields = {
            "<GCONSTS>": self.constants,
            "<WEIGHTS>": self.weights.astype(np.float32),
            "<MEANS_INVVARS>": self.linear[:, : self.dim],
            "<INV_VARS>": -2 * self.linear[:, self.dim :],
        }
        for begin, end in pairwise(self.offsets):
            out.token("<DiagGMM>").newline()
            for token, values in fields.items():
                out.token(token).array(values[begin:end])
            out.token("</DiagGMM>").newline()


@lean_helper
def load_block(frames: np.ndarray, scratch: np.ndarray) -> None:
    for t in range(len(frames)):
        for d in range(frames.shape[1]):
            scratch[d, t] = frames[t, d]


@lean_helper
def _nearer(score: lanes.Lanes, x: lanes.Lanes, ruler: np.ndarray) -> lanes.Lanes:
    distance = x * ruler[0] + ruler[1]
    return score - distance * distance


@lean_helper
def score_pdf(gaussians: Gaussians, pdf: int, out: np.ndarray) -> None:
    """Fill a column of `out`: each Gaussian's scores with the frames in the lanes, then a log-sum-exp over them."""
    offsets, peaks, rulers, scratch = gaussians
    begin, size, dim = offsets[pdf], offsets[pdf + 1] - offsets[pdf], rulers.shape[1]
    each = dim * BLOCK
    # Two Gaussians at a time give the processor enough independent sums to stay busy.
    for g in range(0, size, 2):
        one, two = begin + g, begin + min(g + 1, size - 1)
        a = b = lanes.splat(peaks[one])
        c = e = lanes.splat(peaks[two])
        first, second = rulers[one], rulers[two]
        for d in range(dim):
            early, late = lanes.load(scratch, d * BLOCK), lanes.load(scratch, d * BLOCK + WIDTH)
            a, b = _nearer(a, early, first[d]), _nearer(b, late, first[d])
            c, e = _nearer(c, early, second[d]), _nearer(e, late, second[d])
        for index, sums in enumerate((a, b, c, e)):
            lanes.store(scratch, each + g * BLOCK + index * WIDTH, sums)
    for half in range(each, each + BLOCK if size > 1 else each, WIDTH):
        peak, total = lanes.load(scratch, half), lanes.splat(0)
        for g in range(1, size):
            peak = lanes.maximum(peak, lanes.load(scratch, g * BLOCK + half))
        for g in range(size):
            total += lanes.exp(lanes.load(scratch, g * BLOCK + half) - peak)
        lanes.store(scratch, half, peak + lanes.log(total))
    for t in range(len(out)):
        out[t, pdf] = scratch[dim, t]


@lean_kernel
def _score(gaussians: Gaussians, frames: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(frames), BLOCK):
        load_block(frames[first : first + BLOCK], gaussians.scratch)
        rows = out[first : first + BLOCK]
        for pdf in range(out.shape[1]):
            score_pdf(gaussians, pdf, rows)
