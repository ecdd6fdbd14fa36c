"""Kaldi's `lang` folder, read as it is needed."""

from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError
from senone.fst.files import read_fst
from senone.fst.fst import Fst
from senone.hmm.topology import Topology
from senone.hmm.tree_building import Root
from senone.io.kaldi import read_object
from senone.io.text import read_integer, read_integers, read_lines
from senone.lang.symbols import BACKOFF, SymbolTable
from senone.lang.vocabulary import Vocabulary


class Lang:
    def __init__(self, folder: Path):
        if not folder.is_dir():
            raise SenoneError("no such folder", folder)
        self.folder = folder

    @cached_property
    def words(self) -> SymbolTable:
        return SymbolTable.read(self.folder / "words.txt")

    @cached_property
    def phones(self) -> SymbolTable:
        return SymbolTable.read(self.folder / "phones.txt")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words, read_integer(self.folder / "oov.int"))

    @property
    def backoff(self) -> int:
        """The word label of a grammar's back-off arcs."""
        if BACKOFF not in self.words.ids:
            raise SenoneError(f"lacks the symbol {BACKOFF}, which grammars need", self.folder / "words.txt")
        return self.words.ids[BACKOFF]

    @cached_property
    def topology(self) -> Topology:
        return read_object(self.folder / "topo", Topology.read)

    @cached_property
    def lexicon(self) -> Fst:
        """L, sorted for composition."""
        return read_fst(self.folder / "L.fst").sorted_by("olabel")

    def unambiguous_lexicon(self) -> Fst:
        """L with disambiguation symbols, sorted for composition."""
        return read_fst(self.folder / "L_disambig.fst").sorted_by("olabel")

    def phone_sets(self, name: str) -> list[list[int]]:
        """The lines of `phones/<name>.int`, such as `sets` and `extra_questions`."""
        return read_integers(self.folder / "phones" / f"{name}.int")

    def phone_list(self, name: str) -> list[int]:
        """All of `phones/<name>.int`, such as `silence`, `optional_silence` and `disambig`."""
        return [phone for row in self.phone_sets(name) for phone in row]

    def roots(self) -> list[Root]:
        path, roots = self.folder / "phones" / "roots.int", []
        for number, line in read_lines(path):
            fields = line.split()
            if len(fields) < 3 or not "".join(fields[2:]).isdigit():
                raise SenoneError("expected `[not-]shared [not-]split phones...`", path, number)
            roots.append(Root(tuple(map(int, fields[2:])), fields[0] == "shared", fields[1] == "split"))
        return roots
