"""Forced alignment: the search, on the graph of one transcript."""

from collections.abc import Sequence

from pydantic import Field

from senone.errors import UtteranceError
from senone.fst.fst import Fst
from senone.graph.hclg import transcript_graph
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.options import Options
from senone.search.graph import SearchGraph
from senone.search.search import Path, Scorer, Search, SearchOptions

_MIN_ACTIVE = 20


class Scales(Options):
    acoustic_scale: float = Field(0.1, gt=0)
    transition_scale: float = 1
    self_loop_scale: float = 0.1


class AlignOptions(Scales):
    beam: float = Field(10, gt=0)
    retry_beam: float = Field(40, ge=0)
    """For a second try where the first does not reach the transcript's end; 0 for none."""


class ForcedAligner:
    def __init__(self, lexicon: Fst, tree: Tree, model: TransitionModel, options: AlignOptions):
        self._lexicon, self._tree, self._model = lexicon, tree, model
        self._costs = model.costs(options.transition_scale, options.self_loop_scale)
        beams = [options.beam, options.retry_beam][: 1 + (options.retry_beam > options.beam)]
        self._tries = [
            SearchOptions(acoustic_scale=options.acoustic_scale, beam=beam, min_active=_MIN_ACTIVE) for beam in beams
        ]

    def graph(self, words: Sequence[int]) -> SearchGraph:
        fst = transcript_graph(self._lexicon, words, self._tree, self._model)
        return SearchGraph.of(fst, self._model.pdf, self._costs)

    def align(self, graph: SearchGraph, scorer: Scorer) -> Path:
        for options in self._tries:
            search = Search(graph, options)
            scorer(search)
            path = search.best_path()
            if path and path.complete and search.num_frames:
                return path
        raise UtteranceError(
            f"no alignment within a beam of {options.beam:g}: the audio is too short for the transcript, "
            "or does not match it"
        )
