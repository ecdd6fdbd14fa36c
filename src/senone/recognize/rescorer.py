"""A large language model in place of the one in a decoding graph."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np

from senone.fst.files import read_fst
from senone.graph.grammar import write_rescoring_model
from senone.graph.new_words import grammar_with
from senone.io.cache import cached_file
from senone.io.files import digest, require_files
from senone.lang.const_arpa import FILE_NAME, read_const_arpa
from senone.lang.dictionary import UNKNOWN
from senone.lang.ngram import NgramModel
from senone.lang.symbols import SymbolTable, check_same_words
from senone.lang.vocabulary import Vocabulary
from senone.lattice.lattice import Lattice
from senone.lattice.rescoring import with_ngrams, without_grammar, word_acceptor


class Rescorer:
    def __init__(self, old: Path, new: Path, words: Path, table: SymbolTable | None = None):
        """`old` is the graph's G.fst. `new` is an ARPA file, a G.carpa, or a folder that holds one.

        `table` has the graph's words, where `words` is not a `words.txt`.
        """
        new = new / FILE_NAME if new.is_dir() else new
        require_files(old, new)
        for beside in (old, new) if new.suffix == ".carpa" else (old,):
            if beside.with_name("words.txt").exists() and beside.parent != words.parent:
                check_same_words(words, beside.with_name("words.txt"), table)

        def convert(path: Path) -> None:
            known = table or SymbolTable.read(words)
            vocabulary = Vocabulary(known, Vocabulary(known, -1).find(UNKNOWN) or -1)
            write_rescoring_model(path, NgramModel.read(new), vocabulary)

        if new.suffix == ".carpa":
            self._new = read_const_arpa(new)
        else:
            self._new = cached_file(f"{digest(new)} {digest(words)}".encode(), ".carpa", convert, read_const_arpa)
        self._old = self._first = word_acceptor(read_fst(old))
        self._unigrams = np.empty(0)

    def with_words(self, labels: Sequence[int], cost: float) -> "Rescorer":
        """For a graph with words added at `cost`, which they have in the large model too, unless it knows better."""
        other = copy(self)
        other._old, other._unigrams = grammar_with(self._first, labels, cost), np.full(max(labels) + 1, np.inf)
        other._unigrams[labels] = cost
        return other

    def __call__(self, lattice: Lattice) -> Lattice:
        return with_ngrams(without_grammar(lattice, self._old), self._new, self._unigrams)
