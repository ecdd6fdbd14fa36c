"""Forced alignment: the search, on the graph of one transcript."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from senone.errors import UtteranceError
from senone.fst.fst import Fst
from senone.graph.hclg import transcript_graph
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.lattice.lattice import Lattice
from senone.lattice.paths import Path
from senone.options import Options
from senone.search.graph import SearchGraph
from senone.search.search import Scorer, Search, SearchOptions

_MIN_ACTIVE = 20


class Scales(Options):
    acoustic_scale: float = Field(0.1, gt=0)
    transition_scale: float = 1
    self_loop_scale: float = 0.1


class AlignOptions(Scales):
    beam: float = Field(10, gt=0)
    retry_beam: float = Field(40, ge=0)
    """For a second try where the first does not reach the transcript's end; 0 for none."""

    def tries(self) -> list[SearchOptions]:
        beams = [self.beam, self.retry_beam] if self.retry_beam > self.beam else [self.beam]
        return [SearchOptions(acoustic_scale=self.acoustic_scale, beam=beam, min_active=_MIN_ACTIVE) for beam in beams]


class ForcedAligner:
    def __init__(self, lexicon: Fst, tree: Tree, model: TransitionModel, options: AlignOptions):
        self._lexicon, self._tree, self._model = lexicon, tree, model
        self._costs = model.costs(options.transition_scale, options.self_loop_scale)
        self._tries = options.tries()

    def graph(self, words: Sequence[int]) -> SearchGraph:
        fst = transcript_graph(self._lexicon, words, self._tree, self._model)
        return SearchGraph.of(fst, self._model.pdf, self._costs)

    def align(self, graph: SearchGraph, scorer: Scorer) -> Path:
        return complete_search(graph, scorer, self._tries).best_path()

    def lattice(self, graph: SearchGraph, scorer: Scorer, beam: float, max_active: int) -> Lattice:
        """The best alignment of each sequence of phones within `beam`."""
        options = self._tries[0].but(beam=beam, lattice_beam=beam, max_active=max_active)
        retry = options.but(beam=max(2 * beam, self._tries[-1].beam))
        phones_begun = self._model.phone * self._model.starts_phone
        return complete_search(graph, scorer, [options, retry]).word_lattice(phones_begun)


def complete_search(graph: SearchGraph, scorer: Scorer, tries: Sequence[SearchOptions]) -> Search:
    """The first search that reaches the graph's end."""
    for options in tries:
        search = Search(graph, options)
        scorer(search)
        if search.num_frames and search.final_cost() < np.inf:
            return search
    raise UtteranceError(
        f"no alignment within a beam of {options.beam:g}: the audio is too short for the transcript, "
        "or does not match it"
    )
