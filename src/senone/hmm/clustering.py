"""Clustering of frames that are summed up as one diagonal Gaussian each.

A cluster's statistics are a row of [count, sums..., sums of squares...].
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from senone.runtime.jit import kernel

_VARIANCE_FLOOR = 0.01


def log_likelihood(stats: np.ndarray) -> np.ndarray:
    """Of each cluster's frames under their own Gaussian, less a constant for each frame."""
    dim = stats.shape[-1] // 2
    count = np.maximum(stats[..., :1], 1e-10)
    variance = stats[..., 1 + dim :] / count - (stats[..., 1 : 1 + dim] / count) ** 2
    floored = np.maximum(variance, _VARIANCE_FLOOR)
    return -0.5 * count[..., 0] * (np.log(floored) + variance / floored).sum(axis=-1)


def agglomerate(stats: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """Merge the two closest clusters until one is left. Yields the likelihood lost, the kept and the merged."""
    stats, own = stats.copy(), log_likelihood(stats)
    alive = np.ones(len(stats), bool)

    def losses_with(index: int) -> np.ndarray:
        losses = np.where(alive, own[index] + own - log_likelihood(stats[index] + stats), np.inf)
        losses[index] = np.inf
        return losses

    losses = np.array([losses_with(index) for index in range(len(stats))])
    for _ in range(len(stats) - 1):
        kept, merged = sorted(divmod(int(losses.argmin()), len(stats)))
        yield losses[kept, merged], kept, merged
        stats[kept] += stats[merged]
        own[kept], alive[merged] = log_likelihood(stats[kept]), False
        losses[merged] = losses[:, merged] = np.inf
        losses[kept] = losses[:, kept] = losses_with(kept)


def sum_rows(rows: np.ndarray, groups: np.ndarray, num_groups: int) -> np.ndarray:
    """The sum of the rows in each group."""
    sums = np.zeros((num_groups, rows.shape[1]))
    _add_rows(np.ascontiguousarray(rows, np.float64), groups.astype(np.int64), sums)
    return sums


@kernel
def _add_rows(rows: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[groups[index], column] += rows[index, column]


@dataclass
class TreeStats:
    """Statistics for each event that was seen: a window of phones, then a pdf class."""

    events: np.ndarray
    stats: np.ndarray

    @classmethod
    def of(cls, events: np.ndarray, frames: np.ndarray) -> "TreeStats":
        """From one event for each frame."""
        return cls(*_grouped(events, np.column_stack([np.ones(len(frames)), frames, frames * frames])))

    def merge(self, other: "TreeStats") -> None:
        self.events, self.stats = _grouped(np.vstack([self.events, other.events]), np.vstack([self.stats, other.stats]))


def _grouped(events: np.ndarray, stats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys = np.ravel_multi_index(tuple(events.T), events.max(axis=0, initial=0) + 1)
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return events[first], sum_rows(stats, groups, len(first))
