"""A decoding graph with its words."""

from functools import cached_property
from pathlib import Path

from senone.fst.files import read_fst
from senone.hmm.transitions import TransitionModel
from senone.io.text import read_integers
from senone.lang.symbols import SymbolTable
from senone.lattice.word_times import WordBoundaries
from senone.search.checks import check_graph
from senone.search.graph import SearchGraph
from senone.search.search import Scorer, Search, SearchOptions


class DecodingGraph:
    """A folder with `HCLG.fst` and `words.txt`, checked against a model. Any number of threads can search it."""

    def __init__(self, folder: Path, transitions: TransitionModel):
        self.folder, self.words = folder, SymbolTable.read(folder / "words.txt")
        self.boundaries, fst = WordBoundaries(folder), read_fst(folder / "HCLG.fst")
        check_graph(fst, transitions, self.words, self.boundaries.positions, folder)
        self.graph = SearchGraph.of(fst, transitions.pdf)

    @cached_property
    def silence_phones(self) -> list[int]:
        if (path := self.folder / "phones" / "silence.csl").exists():
            return [phone for row in read_integers(path) for phone in row]
        return [phone for phone, position in self.boundaries.positions.items() if position == "nonword"]

    def search(self, scorer: Scorer, options: SearchOptions) -> Search:
        scorer(search := Search(self.graph, options))
        return search
