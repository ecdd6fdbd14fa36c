"""Linear discriminant analysis and its relatives, from one kind of statistics."""

from dataclasses import dataclass

import numpy as np

from senone.errors import SenoneError
from senone.hmm.clustering import sum_rows


@dataclass
class LdaStats:
    counts: np.ndarray
    sums: np.ndarray
    """[classes, dim]"""
    scatter: np.ndarray
    """The sum of x xᵀ over all classes."""

    @classmethod
    def of(
        cls, frames: np.ndarray, classes: np.ndarray, num_classes: int, weights: np.ndarray | None = None
    ) -> "LdaStats":
        values = frames.astype(np.float64)
        weighted = values if weights is None else values * weights[:, None]
        counts = np.bincount(classes, weights, num_classes).astype(float)
        return cls(counts, sum_rows(weighted, classes, num_classes), weighted.T @ values)

    def merge(self, other: "LdaStats") -> None:
        self.counts += other.counts
        self.sums += other.sums
        self.scatter += other.scatter

    def _covariances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the total covariance and the covariance between classes."""
        total, dim = self.counts.sum(), len(self.scatter)
        if total <= dim:
            raise SenoneError(f"a transform of {dim} dimensions needs more than {dim} frames; there are {total:.0f}")
        mean = self.sums.sum(axis=0) / total
        between = (self.sums.T / np.maximum(self.counts, 1e-10)) @ self.sums / total
        return mean, self.scatter / total - np.outer(mean, mean), between - np.outer(mean, mean)

    def _discriminants(self, dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Directions of unit variance within classes, the best first, with their variances between classes."""
        mean, total, between = self._covariances()
        if not 0 < dim <= len(mean):
            raise SenoneError(f"features of dimension {len(mean)} can't be reduced to {dim}")
        whitener = _whitener(total - between)
        spread, directions = np.linalg.eigh(whitener @ between @ whitener.T)
        return (directions.T @ whitener)[::-1][:dim], spread[::-1][:dim].clip(0), mean

    def lda(self, dim: int) -> np.ndarray:
        return self._discriminants(dim)[0]

    def network_input(self, dim: int, within_class_factor: float = 1e-4, max_singular_value: float = 5) -> np.ndarray:
        """An affine transform for a network's first layer (Povey, Zhang and Khudanpur, 2015, appendix C).

        It scales LDA's directions so that each has the variance `within_class_factor` plus that between
        classes, and so shrinks the useless ones without dropping them.
        """
        directions, spread, mean = self._discriminants(dim)
        scales = np.sqrt((within_class_factor + spread) / (1 + spread))
        u, singular, vt = np.linalg.svd(directions * scales[:, None], full_matrices=False)
        return _centred((u * singular.clip(max=max_singular_value)) @ vt, mean)

    def pca(self, dim: int, normalize_variance: bool = True, normalize_mean: bool = True) -> np.ndarray:
        mean, total, _ = self._covariances()
        if not 0 < dim <= len(mean):
            raise SenoneError(f"features of dimension {len(mean)} can't be reduced to {dim}")
        matrix = _whitener(total)[::-1][:dim]
        matrix = matrix if normalize_variance else matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        return _centred(matrix, mean) if normalize_mean else matrix


def _whitener(covariance: np.ndarray) -> np.ndarray:
    """Eigenvectors as rows, least variance first, each scaled to give unit variance."""
    variances, directions = np.linalg.eigh(covariance)
    return directions.T / np.sqrt(variances.clip(max(variances[-1] * 1e-9, 1e-20)))[:, None]


def _centred(matrix: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return np.column_stack([matrix, -matrix @ mean])
