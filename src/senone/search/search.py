"""The beam search, for decoding and for alignment. It sees only blocks: of scores, or of a GMM's features."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from pydantic import Field

from senone.errors import SenoneError, UtteranceError
from senone.gmm.mixtures import Mixtures
from senone.lattice.determinize import MOST_BYTES, determinize
from senone.lattice.lattice import Lattice
from senone.lattice.paths import Path
from senone.options import Options
from senone.search import history, kernels
from senone.search.composition import Cache, TwoParts
from senone.search.graph import SearchGraph

_FIRST_CAPACITY = 1 << 16
_FEWEST_FRAMES_BETWEEN_PRUNINGS = 12


class SearchOptions(Options):
    acoustic_scale: float = Field(0.1, gt=0)
    beam: float = Field(16, gt=0)
    lattice_beam: float = Field(0, ge=0)
    """With 0, only the best path is kept."""
    min_active: int = Field(200, ge=0)
    max_active: int = Field(2**31 - 1, gt=0)
    max_mem: int = Field(MOST_BYTES, gt=0)
    """In bytes, for determinising one lattice. Where that is too little, its beam is narrower."""


class Listener(Protocol):
    """A search, as its source of scores sees it."""

    @property
    def num_frames(self) -> int: ...

    def advance(self, block: np.ndarray, mixtures: Mixtures | None = None) -> None: ...

    def recent_alignment(self, frames: int) -> np.ndarray: ...


Scorer = Callable[[Listener], None]
"""Feeds a search a whole utterance."""


class Search:
    """One utterance's tokens. Many searches can share a graph, in any threads."""

    def __init__(self, graph: SearchGraph | TwoParts, options: SearchOptions):
        self.options, self._scale = options, np.float32(options.acoustic_scale)
        beams = np.float32(options.beam), np.float32(options.lattice_beam)
        self._pruning = kernels.Pruning(*beams, options.min_active, options.max_active)
        self._use(Cache.of(graph) if isinstance(graph, TwoParts) else graph)
        self._tokens = np.empty(_FIRST_CAPACITY, kernels.TOKEN)
        self.restart()

    def _use(self, graph: SearchGraph | Cache) -> None:
        self.graph: SearchGraph = graph.graph if isinstance(graph, Cache) else graph
        self._cache: Cache | None = graph if isinstance(graph, Cache) else None
        self._scratch = kernels.Scratch.of(self.graph)

    def restart(self) -> None:
        """Begin another utterance, in the memory of the last."""
        beam, lattice_beam, *_ = self._pruning
        self.num_frames = self._pruned_at = 0
        self._taken_out = [np.empty(0, np.float32)]
        while True:
            graph, tokens, frame = self.graph, self._tokens, (0, 1, len(self._tokens))
            tokens[0], self._scratch.slots[graph.start] = (graph.start, 0, -1, 0), 0
            end, rivals = kernels.follow_epsilons(
                graph.bounds, graph.steps, tokens, self._scratch, frame, beam, lattice_beam, self._cache
            )
            if end != kernels.FULL:
                self._frame = 0, end, rivals
                return
            if self._cache and self._cache.is_full:
                self._use(self._cache.renewed(tokens[:0], tokens[:0]))
            else:
                self._tokens = np.empty(2 * len(tokens), kernels.TOKEN)

    def advance(self, block: np.ndarray, mixtures: Mixtures | None = None) -> None:
        """Consume log-likelihoods, float32 [frames, pdfs], or features that `mixtures` score as far as is needed."""
        if mixtures:
            mixtures.check_frames(block)
        if len(block) and (num_pdfs := mixtures.num_pdfs if mixtures else block.shape[1]) < self.graph.num_pdfs:
            raise SenoneError(f"the graph needs {self.graph.num_pdfs} pdfs, but the model has {num_pdfs}")
        lazy = kernels.LazyScores.of(mixtures) if mixtures else None
        while len(block):
            taken_out = np.zeros(len(block), np.float32)
            done, self._frame = kernels.advance(
                self.graph,
                block,
                lazy,
                self._scale,
                self._pruning,
                self._tokens,
                self._scratch,
                self._frame,
                taken_out,
                self._cache,
            )
            self._taken_out.append(taken_out[:done])
            block, self.num_frames = block[done:], self.num_frames + done
            if len(block):
                self._make_room()

    def _slack(self, last_frame: np.ndarray | float) -> np.ndarray:
        begin, end, rivals = self._frame
        slack = np.full(end, np.inf, np.float32)
        slack[begin:] = last_frame
        history.spread_slack(self._tokens, self._tokens[rivals:], self._pruning.lattice_beam, slack)
        return slack

    def _make_room(self) -> None:
        """Drop all that can't be on a path of the lattice, whichever of the active tokens wins."""
        (begin, end, rivals), beam, slack = self._frame, self._pruning.lattice_beam, self._slack(0)
        crowded = 4 * np.count_nonzero(slack <= beam) > len(self._tokens)
        full = self._cache if self._cache and self._cache.is_full else None
        soon = not full and self.num_frames - self._pruned_at < _FEWEST_FRAMES_BETWEEN_PRUNINGS
        out = np.empty(2 * len(self._tokens), kernels.TOKEN) if crowded or soon else self._tokens
        kept, rivals = history.compact(self._tokens, rivals, beam, slack, out)
        self._tokens, self._frame = out, (kept - (end - begin), kept, rivals)
        if full:
            self._use(full.renewed(self._active, out[1:kept], out[rivals:]))
        else:
            self._pruned_at = self.num_frames

    @property
    def _active(self) -> np.ndarray:
        return self._tokens[self._frame[0] : self._frame[1]]

    def final_cost(self) -> float:
        """How much worse the best path that could end here is than the best of all."""
        active = self._active
        if not len(active):
            return np.inf
        return float((active["cost"] + self.graph.finals[active["state"]]).min() - active["cost"].min())

    def _endings(self) -> np.ndarray:
        """The cost of ending in each active token. If none is in a final state, any may end for nothing."""
        finals = self.graph.finals[self._active["state"]]
        if not len(finals):
            raise UtteranceError("no path through the graph is as long as the audio")
        return finals if finals.min() < np.inf else np.zeros_like(finals)

    def best_path(self) -> Path:
        """The best path that ends in a final state or, failing that, anywhere."""
        return self._path_to(self._endings() + self._active["cost"])

    def path_so_far(self) -> Path:
        """The way to the best token, which may be inside a word."""
        costs = self._active["cost"]
        return self._path_to(costs) if len(costs) else Path(np.empty(0, np.int32), np.empty(0, np.int32), np.inf)

    def _path_to(self, costs: np.ndarray) -> Path:
        best, base = int(costs.argmin()), np.concatenate(self._taken_out).sum(dtype=float)
        transitions, words = self._labels_back(best, self.num_frames + 1).T
        return Path(transitions[transitions > 0], words[words > 0], float(base + costs[best]))

    def lattice(self) -> Lattice:
        """All paths within the lattice beam of `best_path`, with an arc for each of the graph's: not determinised."""
        finals, beam = self._endings(), self._pruning.lattice_beam
        costs = finals + self._active["cost"]
        slack, rivals = self._slack(costs - costs.min()), self._frame[2]
        kept = np.empty(np.count_nonzero(slack <= beam) + len(self._tokens) - rivals, kernels.TOKEN)
        end, rivals = history.compact(self._tokens, rivals, beam, slack, kept)
        finals = finals[slack[self._frame[0] :] <= beam]
        lattice = Lattice.of(*history.lattice_arcs(self.graph, kept[:end], kept[rivals:], finals))
        arcs, taken_out = lattice.arcs, np.concatenate([*self._taken_out, [0]])
        arcs["acoustic"] = (
            arcs["acoustic"] + taken_out[lattice.times()[arcs["source"]]] * lattice.lengths
        ) / self._scale
        return lattice

    def word_lattice(self, marks: np.ndarray | None = None) -> Lattice:
        """One path for each sequence of words. `marks`, by transition id, tell paths apart too where they are not 0."""
        lattice, options = self.lattice(), self.options
        marks = None if marks is None else marks[lattice.first_ids]
        return determinize(lattice, options.acoustic_scale, options.lattice_beam, options.max_mem, marks)

    def recent_alignment(self, frames: int) -> np.ndarray:
        """The transition ids of the last `frames` frames on the way to the best token."""
        costs = self._active["cost"]
        transitions = self._labels_back(int(costs.argmin()), frames)[:, 0] if len(costs) else np.empty(0, np.int32)
        return transitions[transitions > 0]

    def trailing_pause(self, is_silence: np.ndarray, frames: int) -> int | None:
        """How many of those frames, counted back, are silence by transition id. None if no token is left."""
        if not len(costs := self._active["cost"]):
            return None
        best = self._frame[0] + int(costs.argmin())
        return history.trailing_pause(self._tokens, best, self.graph.labels, is_silence, frames)

    def _labels_back(self, token: int, frames: int) -> np.ndarray:
        labels = self.graph.labels
        return labels[history.trace_back(self._tokens, self._frame[0] + token, labels, frames)].astype(np.int32)
