"""The i-vector model (Dehak et al., 2011), in Kaldi's form, and its estimation.

A speaker's mean for Gaussian g is M_g w. The prior on w is a unit Gaussian around (offset, 0, 0, ...), so M_g's
first column stands in for the UBM's mean.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from senone.gmm.mixtures import Mixtures
from senone.io.kaldi import Reader, Writer
from senone.runtime.lanes import WIDTH

_FIRST_OFFSET = 100.0
_VARIANCE_FLOOR = 0.1  # times the average over all Gaussians
_MIN_COUNT = 10


@dataclass(frozen=True, eq=False)
class Extractor:
    projections: np.ndarray
    """M: [Gaussians, feature dim, i-vector dim]"""
    precisions: np.ndarray
    weights: np.ndarray
    prior_offset: float

    @classmethod
    def initial(cls, ubm: Mixtures, dim: int, rng: np.random.Generator) -> "Extractor":
        projections = rng.standard_normal((*ubm.means.shape, dim))
        projections[:, :, 0] = ubm.means / _FIRST_OFFSET
        return cls(projections, np.eye(ubm.dim) / ubm.variances[:, None], ubm.weights, _FIRST_OFFSET)

    @property
    def dim(self) -> int:
        return self.projections.shape[2]

    @cached_property
    def linear_terms(self) -> np.ndarray:
        """Σ⁻¹M: what a frame adds to w's linear term, [Gaussians, feature dim, i-vector dim]."""
        return (self.precisions @ self.projections).astype(np.float32)

    @cached_property
    def quadratic_terms(self) -> np.ndarray:
        """MᵀΣ⁻¹M: what a frame adds to w's precision, [Gaussians, i-vector dim²]."""
        return (self.projections.transpose(0, 2, 1).astype(np.float32) @ self.linear_terms).reshape(-1, self.dim**2)

    @cached_property
    def online_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The means at the prior's centre, and each Gaussian's linear and then quadratic terms, in whole lanes."""
        gaussians, features, dim = self.projections.shape
        terms = np.zeros((gaussians, features + dim, -(-dim // WIDTH) * WIDTH), np.float32)
        for own, projection, precision in zip(terms, self.projections, self.precisions, strict=True):
            own[:features, :dim] = linear = precision @ projection
            quadratic = projection.T @ linear
            own[features:, :dim] = (quadratic + quadratic.T) / 2  # the solver needs exact symmetry
        return (self.projections[:, :, 0] * self.prior_offset).astype(np.float32), terms

    @classmethod
    def read(cls, reader: Reader) -> "Extractor":
        dependent = reader.expect("<IvectorExtractor>", "<w>").array().size
        reader.check(not dependent, "extractors whose weights depend on the i-vector can't run online")
        weights = reader.expect("<w_vec>").vector(float)
        projections = np.array([reader.matrix(float) for _ in range(reader.expect("<M>").count())])
        reader.expect("<SigmaInv>")
        precisions = np.array([reader.symmetric() for _ in projections])
        offset = reader.expect("<IvectorOffset>").real()
        reader.expect("</IvectorExtractor>")
        shaped = projections.ndim == 3 and projections.size and precisions.shape[:2] == projections.shape[:2]
        finite = np.isfinite(projections).all() and np.isfinite(precisions).all() and np.isfinite(offset)
        reader.check(shaped and finite, "the extractor is damaged")
        return cls(projections, precisions, weights, offset)

    def write(self, out: Writer) -> None:
        out.token("<IvectorExtractor>", "<w>").array(np.zeros((0, 0))).token("<w_vec>").array(self.weights)
        out.token("<M>").integer(len(self.projections))
        for matrix in self.projections:
            out.array(matrix)
        out.token("<SigmaInv>")
        for matrix in self.precisions:
            out.symmetric(matrix)
        out.token("<IvectorOffset>").real(self.prior_offset, double=True).token("</IvectorExtractor>")


@dataclass
class ExtractorStats:
    counts: np.ndarray
    cross: np.ndarray
    """Σ x wᵀ for each Gaussian."""
    outer: np.ndarray
    """Σ w wᵀ for each Gaussian, over frames."""
    num_ivectors: int
    ivector_sum: np.ndarray
    ivector_outer: np.ndarray

    @classmethod
    def of(cls, extractor: Extractor, counts: np.ndarray, sums: np.ndarray) -> "ExtractorStats":
        """From each utterance's posterior `counts` [utterances, Gaussians] and `sums` [.., feature dim]."""
        dim, flat = extractor.dim, sums.reshape(len(sums), -1)
        covariances = np.linalg.inv((counts @ extractor.quadratic_terms).reshape(-1, dim, dim) + np.eye(dim))
        linear = flat @ extractor.linear_terms.reshape(-1, dim) + np.eye(dim)[0] * extractor.prior_offset
        means = np.einsum("uij,uj->ui", covariances, linear)
        outers = covariances + means[:, :, None] * means[:, None]
        cross, outer = flat.T.astype(float) @ means, counts.T.astype(float) @ outers.reshape(len(means), -1)
        by_gaussian = cross.reshape(extractor.projections.shape), outer.reshape(-1, dim, dim)
        return cls(counts.sum(axis=0, dtype=float), *by_gaussian, len(means), means.sum(axis=0), outers.sum(axis=0))

    def merge(self, other: "ExtractorStats") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def update(self, old: Extractor, scatter: np.ndarray) -> Extractor:
        """`scatter` is Σ x xᵀ for each Gaussian, which stays the same from one iteration to the next."""
        seen = self.counts >= min(_MIN_COUNT, np.median(self.counts))
        seen &= self.counts > 0
        projections, precisions = old.projections.copy(), old.precisions.copy()
        projections[seen] = np.linalg.solve(self.outer[seen], self.cross[seen].transpose(0, 2, 1)).transpose(0, 2, 1)
        residuals = scatter[seen] - self.cross[seen] @ projections[seen].transpose(0, 2, 1)

        # In the space where the floor is the identity, flooring is on eigenvalues.
        floor = _VARIANCE_FLOOR * residuals.sum(axis=0) / self.counts[seen].sum()
        whiten = np.linalg.inv(np.linalg.cholesky(floor + 1e-8 * np.eye(len(floor))))
        variances, axes = np.linalg.eigh(whiten @ (residuals / self.counts[seen, None, None]) @ whiten.T)
        axes = whiten.T @ axes
        precisions[seen] = (axes / variances.clip(1)[:, None]) @ axes.transpose(0, 2, 1)

        # Change the basis so that the i-vectors follow the prior again: whiten, then reflect their mean onto axis 0.
        mean = self.ivector_sum / self.num_ivectors
        variances, axes = np.linalg.eigh(self.ivector_outer / self.num_ivectors - np.outer(mean, mean))
        basis = axes * np.sqrt(variances.clip(1e-7))
        mean = np.linalg.solve(basis, mean)
        offset = float(np.linalg.norm(mean))
        normal = mean - np.eye(old.dim)[0] * offset
        reflection = np.eye(old.dim) - 2 * np.outer(normal, normal) / max(normal @ normal, 1e-30)
        return Extractor(projections @ (basis @ reflection), precisions, self.counts / self.counts.sum(), offset)
