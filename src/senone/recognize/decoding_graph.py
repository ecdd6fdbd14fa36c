"""A decoding graph with its words."""

from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.fst.files import read_fst, read_look_ahead_fst
from senone.fst.fst import Fst
from senone.hmm.transitions import TransitionModel
from senone.io.text import read_integers
from senone.lang.symbols import SymbolTable
from senone.lattice.word_times import WordBoundaries
from senone.search.checks import check_transitions, check_words
from senone.search.composition import TwoParts
from senone.search.graph import SearchGraph
from senone.search.search import Scorer, Search, SearchOptions


class DecodingGraph:
    """A folder with `HCLG.fst`, or with `HCLr.fst` and `Gr.fst`, checked against a model.

    Any number of threads can search it.
    """

    graph: SearchGraph | TwoParts

    def __init__(self, folder: Path, transitions: TransitionModel):
        self.folder, self.words_file, self.boundaries = folder, folder / "words.txt", WordBoundaries(folder)
        if (folder / "HCLr.fst").exists() and not (folder / "HCLG.fst").exists():
            self._read_two_parts(transitions)
            return
        path = folder / "HCLG.fst"
        fst = self._read_with_words(path)
        check_transitions(fst, transitions, self.boundaries.positions, path)
        check_words(fst, self.words, path, self.words_file)
        self.graph = SearchGraph.of(fst, transitions.pdf)

    def _read_with_words(self, path: Path) -> Fst:
        """As in Vosk, the words inside the file count before those of `words.txt`."""
        inside: dict[str, int] = {}
        fst = read_fst(path, inside)
        self.words_file = path if inside else self.words_file
        self.words = SymbolTable(inside) if inside else SymbolTable.read(self.words_file)
        return fst

    def _read_two_parts(self, transitions: TransitionModel) -> None:
        path = self.folder / "HCLr.fst"
        left, reach = read_look_ahead_fst(path)
        markers = [label for row in read_integers(self.folder / "disambig_tid.int") for label in row]
        if min(markers, default=np.inf) <= transitions.num_ids:
            raise SenoneError("was built for another acoustic model", self.folder / "disambig_tid.int")
        left.arcs["ilabel"][np.isin(left.arcs["ilabel"], markers)] = 0
        check_transitions(left, transitions, self.boundaries.positions, path)

        path = self.folder / "Gr.fst"
        right = self._read_with_words(path)
        check_words(right, self.words, path, self.words_file)
        if np.count_nonzero(right.arcs["ilabel"] > left.arcs["olabel"].max(initial=0)) > len(right.arcs) / 10:
            raise SenoneError("has words that HCLr.fst lacks: it is from another graph", path)
        self.graph = TwoParts.of(left, reach, right, transitions.pdf)

    def but(self, graph: SearchGraph, words: SymbolTable, spellings: dict[int, list[list[int]]]) -> "DecodingGraph":
        """Another graph for the same phones. Where those don't mark words' ends, `spellings` tell them apart."""
        other = copy(self)
        other.graph, other.words, other.boundaries = graph, words, copy(self.boundaries)
        other.boundaries.pronunciations = spellings
        return other

    @cached_property
    def silence_phones(self) -> list[int]:
        if (path := self.folder / "phones" / "silence.csl").exists():
            return [phone for row in read_integers(path) for phone in row]
        return [phone for phone, position in self.boundaries.positions.items() if position == "nonword"]

    def search(self, scorer: Scorer, options: SearchOptions) -> Search:
        search = Search(self.graph, options)
        scorer(search)
        return search
