"""The beam search, for decoding and for alignment. It sees only blocks of scores."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.options import Options
from senone.search import kernels
from senone.search.graph import SearchGraph

Scorer = Callable[["Search"], None]
"""Feeds a search the scores of a whole utterance."""

_FIRST_CAPACITY = 1 << 16


class SearchOptions(Options):
    acoustic_scale: float = Field(0.1, gt=0)
    beam: float = Field(16, gt=0)
    min_active: int = Field(200, ge=0)
    max_active: int = Field(2**31 - 1, gt=0)


class Path(NamedTuple):
    alignment: np.ndarray
    """A transition id for each frame."""
    words: np.ndarray
    cost: float
    complete: bool
    """Whether it ends in a final state."""


class Search:
    """One utterance's tokens. Many searches can share a graph, in any threads."""

    def __init__(self, graph: SearchGraph, options: SearchOptions):
        self.graph = graph
        self.num_frames = 0
        self._scale = np.float32(options.acoustic_scale)
        self._pruning = kernels.Pruning(np.float32(options.beam), options.min_active, options.max_active)
        self._slots = np.empty(len(graph.finals), np.int32)
        self._tokens = np.empty(_FIRST_CAPACITY, kernels.TOKEN)
        self._base_cost = 0.0
        self._begin, self._end = 0, kernels.FULL
        while True:
            self._tokens[0], self._slots[graph.start] = (graph.start, 0, -1, 0), 0
            self._end = kernels.follow_epsilons(graph, self._tokens, self._slots, 0, 1, self._pruning.beam)
            if self._end != kernels.FULL:
                break
            self._tokens = np.empty(2 * len(self._tokens), kernels.TOKEN)

    def advance(self, scores: np.ndarray) -> None:
        """Consume log-likelihoods, float32 [frames, pdfs]."""
        if len(scores) and scores.shape[1] < self.graph.num_pdfs:
            raise SenoneError(f"the graph needs {self.graph.num_pdfs} pdfs, but the model has {scores.shape[1]}")
        self.num_frames += len(scores)
        stalled = False
        while len(scores):
            done, self._begin, self._end, cost = kernels.advance(
                self.graph,
                scores,
                self._scale,
                self._pruning,
                self._tokens,
                self._slots,
                self._begin,
                self._end,
            )
            self._base_cost += cost
            scores, stalled = scores[done:], done < 16
            if len(scores):
                self._make_room(grow=stalled)

    def _make_room(self, grow: bool) -> None:
        kept = kernels.collect_garbage(self._tokens, self._begin, self._end)
        self._begin, self._end = kept - (self._end - self._begin), kept
        if grow or 4 * kept > len(self._tokens):
            larger = np.empty(2 * len(self._tokens), kernels.TOKEN)
            larger[:kept] = self._tokens[:kept]
            self._tokens = larger

    @cached_property
    def _seen(self) -> np.ndarray:
        return np.zeros(len(self.graph.finals), bool)

    def reachable_pdfs(self, frames: int) -> np.ndarray:
        """A mask of the pdfs whose scores can matter in the next `frames`."""
        return kernels.reachable_pdfs(self.graph, self._tokens[self._begin : self._end], frames, self._seen)

    def best_path(self) -> Path | None:
        """The best path that ends in a final state or, failing that, anywhere. None if no token is left."""
        active = self._tokens[self._begin : self._end]
        if not len(active):
            return None
        costs = active["cost"] + self.graph.finals[active["state"]]
        complete = bool(costs.min() < np.inf)
        costs = costs if complete else active["cost"]
        best = int(costs.argmin())
        transitions, words = self._labels_back(best, self.num_frames + 1).T
        return Path(transitions[transitions > 0], words[words > 0], self._base_cost + float(costs[best]), complete)

    def recent_alignment(self, frames: int) -> np.ndarray:
        """The transition ids of the last `frames` frames on the way to the best token."""
        costs = self._tokens["cost"][self._begin : self._end]
        transitions = self._labels_back(int(costs.argmin()), frames)[:, 0] if len(costs) else np.empty(0, np.int32)
        return transitions[transitions > 0]

    def _labels_back(self, token: int, frames: int) -> np.ndarray:
        return self.graph.labels[kernels.trace_back(self._tokens, self._begin + token, self.graph.labels, frames)]
