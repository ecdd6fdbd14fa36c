"""Diagonal-covariance Gaussian mixtures, one for each pdf, in flat arrays.

A Gaussian's weighted log-likelihood is linear in [x, x²]:

    log w N(x) = g + (mean / variance) . x - (0.5 / variance) . x²
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from senone.errors import SenoneError
from senone.io.kaldi import Reader, Writer
from senone.runtime import lanes
from senone.runtime.jit import kernel
from senone.runtime.lanes import WIDTH

BLOCK = 2 * WIDTH
"""Frames are scored this many at a time, one in each SIMD lane."""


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

    def score(self, frames: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """Log-likelihoods [frames, pdfs]. With a mask `wanted`, the columns of other pdfs hold anything."""
        self.check_frames(frames)
        out = np.empty((len(frames), self.num_pdfs), np.float32)
        wanted = np.ones(self.num_pdfs, bool) if wanted is None else wanted
        _score(frames, self.offsets, self.constants, self.linear, wanted, out)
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
        parts = []
        for _ in range(count):
            if reader.expect("<DiagGMM>").accept("<GCONSTS>"):
                reader.stored_array()  # they follow from the rest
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
        return cls(offsets, weights, scaled_means / precisions, 1 / precisions)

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


@kernel
def _score(
    frames: np.ndarray,
    offsets: np.ndarray,
    constants: np.ndarray,
    linear: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    """A matrix product with the frames in the lanes, fused with the log-sum-exp over each pdf's Gaussians."""
    dim, largest = frames.shape[1], 1
    for pdf in range(len(offsets) - 1):
        largest = max(largest, offsets[pdf + 1] - offsets[pdf])
    powers = np.zeros((2 * dim, BLOCK), np.float32)
    each = np.empty((largest + 1, BLOCK), np.float32)
    for first in range(0, len(frames), BLOCK):
        count = min(BLOCK, len(frames) - first)
        for t in range(count):
            for d in range(dim):
                powers[d, t], powers[dim + d, t] = (
                    frames[first + t, d],
                    frames[first + t, d] * frames[first + t, d],
                )
        for pdf in range(min(len(wanted), len(offsets) - 1)):
            if not wanted[pdf]:
                continue
            begin, size = offsets[pdf], offsets[pdf + 1] - offsets[pdf]
            # Two Gaussians at a time give the processor enough independent sums to stay busy.
            for g in range(0, size, 2):
                one, two = begin + g, begin + min(g + 1, size - 1)
                a = b = lanes.splat(constants[one])
                c = e = lanes.splat(constants[two])
                for k in range(2 * dim):
                    early, late = lanes.load(powers, k * BLOCK), lanes.load(powers, k * BLOCK + WIDTH)
                    a, b = a + linear[one, k] * early, b + linear[one, k] * late
                    c, e = c + linear[two, k] * early, e + linear[two, k] * late
                lanes.store(each, g * BLOCK, a)
                lanes.store(each, g * BLOCK + WIDTH, b)
                lanes.store(each, (g + 1) * BLOCK, c)
                lanes.store(each, (g + 1) * BLOCK + WIDTH, e)
            for half in range(0, count if size > 1 else 0, WIDTH):
                peak, total = lanes.load(each, half), lanes.splat(0)
                for g in range(1, size):
                    peak = lanes.maximum(peak, lanes.load(each, g * BLOCK + half))
                for g in range(size):
                    total += lanes.exp(lanes.load(each, g * BLOCK + half) - peak)
                lanes.store(each, half, peak + lanes.log(total))
            for t in range(count):
                out[first + t, pdf] = each[0, t]
