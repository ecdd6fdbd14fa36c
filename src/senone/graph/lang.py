"""Kaldi's `lang` folder, read as it is needed."""

from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError
from senone.fst.files import read_fst
from senone.fst.fst import Fst
from senone.hmm.topology import Topology
from senone.hmm.tree_building import Root
from senone.io.cache import cached_file
from senone.io.files import read_bytes
from senone.io.kaldi import read_object
from senone.io.text import read_integer, read_integers, read_lines
from senone.lang import guessed_lexicon
from senone.lang.dictionary import WITH_PAUSES
from senone.lang.g2p import FILE_NAME, G2p, Phones
from senone.lang.guessed_lexicon import GuessedLexicon
from senone.lang.lexicon import Pauses, Pronunciation
from senone.lang.symbols import BACKOFF, EPSILON, SymbolTable, is_reserved, without_position
from senone.lang.vocabulary import Vocabulary


class _NoWords(Exception):
    pass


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

    def pronunciations_of(self, word: str) -> list[tuple[Phones, float]]:
        """The lexicon's, in any case, or else the G2P model's. The likeliest is first, with a probability near 1.

        Phones have no marks of position. There are none for a word with letters or digits that the G2P can't read.
        """
        if entries := self.entries_of(word):
            return sorted(((entry.phones, entry.probability) for entry in entries), key=lambda found: -found[1])
        return self.g2p.likely(self.vocabulary.lower(word)) if self.g2p and self.g2p.can_read(word) else []

    def entries_of(self, word: str) -> list[Pronunciation]:
        """What the lexicon has for `word`, in any case, with the chances of pauses where those were learnt."""
        number = self.vocabulary.find(word)
        if not number:
            return []
        return self._guessed.entries_of(self.words[number]) if self._guessed else self._parsed(self.words[number])

    def entries(self) -> list[Pronunciation]:
        whole = self.unpacked
        return [entry for word in whole._lines if word != EPSILON for entry in whole._parsed(word)]

    def listed_words(self) -> list[str]:
        return [word for word in self.words.ids if not is_reserved(word)]

    @cached_property
    def _guessed(self) -> GuessedLexicon | None:
        """What a packed model has in place of a lexicon."""
        path = self.folder / guessed_lexicon.FILE_NAME
        return GuessedLexicon.read(path, G2p.read(self.folder / FILE_NAME)) if path.exists() else None

    @cached_property
    def unpacked(self) -> "Lang":
        """With all the files that Kaldi's has. For a packed model that is another folder, in the cache."""
        if not (self.folder / guessed_lexicon.FILE_NAME).exists():
            return self
        from senone.graph.packed import unpacked_lang

        return Lang(unpacked_lang(self))

    @cached_property
    def _listing(self) -> Path:
        learnt = self.folder / WITH_PAUSES
        return learnt if learnt.exists() else self.folder / "phones" / "align_lexicon.txt"

    @cached_property
    def _lines(self) -> dict[str, list[str]]:
        """By word. Only those that are asked for are parsed, as a short text needs few."""
        lines: dict[str, list[str]] = {}
        for _, line in read_lines(self._listing):
            lines.setdefault(line.split(None, 1)[0], []).append(line)
        return lines

    def _parsed(self, word: str) -> list[Pronunciation]:
        rows = [line.split()[1:] for line in self._lines.get(word, ())]
        if self._listing.name != WITH_PAUSES:
            entries = [Pronunciation(word, tuple(map(without_position, row[1:]))) for row in rows]
        else:
            try:
                entries = [Pronunciation(word, tuple(r[4:]), float(r[0]), Pauses(*map(float, r[1:4]))) for r in rows]
            except (ValueError, IndexError, TypeError):
                raise SenoneError(f"expected four numbers after {word}", self._listing) from None
        if not all(entry.phones and entry.probability > 0 for entry in entries):
            raise SenoneError(f"has a damaged entry for {word}", self._listing)
        return entries

    @cached_property
    def g2p(self) -> G2p | None:
        """The folder's own, or one trained on its lexicon and kept in the cache. None if that has no spelled word."""
        if self._guessed:
            return self._guessed.g2p
        if (self.folder / FILE_NAME).exists():
            return G2p.read(self.folder / FILE_NAME)

        def train(path: Path) -> None:
            from senone.lang.g2p_training import train_g2p

            silences = {without_position(self.phones[phone]) for phone in self.phone_list("silence")}
            if (g2p := train_g2p(entry for entry in self.entries() if silences.isdisjoint(entry.phones))) is None:
                raise _NoWords
            g2p.write(path)

        try:
            return cached_file(b"g2p 1\n" + read_bytes(self._listing), ".gz", train, G2p.read)
        except _NoWords:
            return None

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
        return read_fst(self.unpacked.folder / "L.fst").sorted_by("olabel")

    def unambiguous_lexicon(self) -> Fst:
        """L with disambiguation symbols, sorted for composition."""
        return read_fst(self.unpacked.folder / "L_disambig.fst").sorted_by("olabel")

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
