"""Where the voice changes in a long recording, so that the model can adapt to each in turn.

A turn is described by one full-covariance Gaussian over its cepstra. The turns chosen are those that describe the
recording best, when each has a fixed price.
"""

from itertools import pairwise

import numpy as np

_CEPSTRA, _FRAMES_IN_A_BIN, _QUIET_SHARE = 13, 50, 0.25
_PRICE, _PRIOR_FRAMES = 1200, 30
_LONGEST_SECONDS = 300


def voice_moments(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each few frames: which is in their middle, and the sum of [1 x]ᵀ[1 x] over those that are not quiet."""
    frames = frames[: len(frames) - len(frames) % _FRAMES_IN_A_BIN, :_CEPSTRA]
    is_loud = frames[:, :1] > (np.quantile(frames[:, 0], _QUIET_SHARE) if len(frames) else 0)
    bins = (np.insert(frames, 0, 1, axis=1) * is_loud).reshape(-1, _FRAMES_IN_A_BIN, frames.shape[1] + 1)
    return (np.arange(len(bins)) + 0.5) * _FRAMES_IN_A_BIN, bins.transpose(0, 2, 1) @ bins


def turns(bounds: np.ndarray, times: np.ndarray, moments: np.ndarray) -> list[range]:
    """Runs of the segments that lie between `bounds`, given `moments` at `times`."""
    places = np.searchsorted(times, bounds)
    sums = [moments[first:last].sum(axis=0, dtype=float) for first, last in pairwise(places)]
    before = np.cumsum([np.zeros(moments.shape[1:]), *sums], axis=0)
    prior = _PRIOR_FRAMES * before[-1] / max(1, before[-1, 0, 0]) + 1e-3 * np.eye(moments.shape[1])
    costs, starts = np.zeros(len(bounds)), np.zeros(len(bounds), int)
    for end in range(1, len(bounds)):
        first = min(end - 1, int(np.searchsorted(bounds, bounds[end] - _LONGEST_SECONDS)))
        own = before[end] - before[first:end]
        spreads = np.linalg.slogdet((own + prior) / (own + prior)[:, :1, :1])[1]
        totals = costs[first:end] + own[:, 0, 0] * spreads / 2 + _PRICE
        costs[end], starts[end] = totals.min(), first + totals.argmin()
    found, end = [], len(bounds) - 1
    while end:
        found.append(range(starts[end], end))
        end = starts[end]
    return found[::-1]
