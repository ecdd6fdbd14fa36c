"""A lexicon that lists no pronunciation: a G2P model gives them all, and training adds what it learnt of some."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from senone.io.kaldi import Reader, Writer, read_object, write_object
from senone.lang.g2p import G2p, Phones, likely_among
from senone.lang.lexicon import Pauses, Pronunciation

FILE_NAME = "learnt.gz"

_CANDIDATES = 8


def _key(word: str, phones: Phones) -> int:
    return int.from_bytes(hashlib.blake2b(" ".join([word, *phones]).encode(), digest_size=8).digest(), "little")


@dataclass(frozen=True)
class GuessedLexicon:
    g2p: G2p
    learnt: dict[int, list[float]]
    """A probability and three figures for pauses, by a hash of the word and its phones."""
    usual: Pauses
    unknown: Pronunciation

    @classmethod
    def of(cls, g2p: G2p, heard: Iterable[Pronunciation], usual: Pauses, unknown: Pronunciation) -> "GuessedLexicon":
        return cls(g2p, {_key(*e[:2]): [e.probability, *(e.pauses or usual)] for e in heard}, usual, unknown)

    @classmethod
    def read(cls, path: Path, g2p: G2p) -> "GuessedLexicon":
        def parse(reader: Reader) -> GuessedLexicon:
            word, *phones = reader.expect("<Unknown>").line().split()
            usual, count = Pauses(reader.expect("<Pause>").real()), reader.expect("<Learnt>").count()
            keys, figures = reader.view("<u8", count), reader.view("<f2", count, 4)
            reader.check(phones and (figures > 0).all(), "is damaged")
            learnt = dict(zip(keys.tolist(), figures.tolist(), strict=True))
            return cls(g2p, learnt, usual, Pronunciation(word, tuple(phones), 1.0, usual))

        return read_object(path, parse)

    def write(self, path: Path) -> None:
        def write(out: Writer) -> None:
            keys = sorted(self.learnt)
            out.token("<Unknown>", self.unknown.word, *self.unknown.phones).raw(b"\n")
            out.token("<Pause>").real(self.usual.after).token("<Learnt>").integer(len(keys))
            out.raw(np.array(keys, "<u8").tobytes()).raw(np.array([self.learnt[k] for k in keys], "<f2").tobytes())

        write_object(path, write)

    def entries_of(self, word: str) -> list[Pronunciation]:
        """Of a word that training heard, the guesses that it has figures for. Of any other, the likely ones."""
        if word == self.unknown.word:
            return [self.unknown]
        guesses = self.g2p.pronounce(word, _CANDIDATES)
        found = ((phones, self.learnt.get(_key(word, phones))) for phones, _ in guesses)
        heard = [Pronunciation(word, phones, figures[0], Pauses(*figures[1:])) for phones, figures in found if figures]
        return heard or [Pronunciation(word, phones, p, self.usual) for phones, p in likely_among(guesses)]
