"""Back-off n-gram models as arrays, and their ARPA files."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.io.text import read_lines, split_words, write_lines
from senone.lang.symbols import SENTENCE_END, SENTENCE_START

_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams\s*:")
_NEVER = -99.0  # how ARPA files spell the logarithm of zero


class Ngrams(NamedTuple):
    """All n-grams of one order. Logarithms are to base 10."""

    words: np.ndarray
    """int32 [count, n]"""
    log_probs: np.ndarray
    backoffs: np.ndarray

    def select(self, which: np.ndarray) -> "Ngrams":
        return Ngrams(self.words[which], self.log_probs[which], self.backoffs[which])


@dataclass(frozen=True)
class NgramModel:
    """Each order is sorted by (index of its prefix in the order below, last word), so that it can be searched."""

    vocabulary: list[str]
    orders: list[Ngrams]
    keys: list[np.ndarray]

    @classmethod
    def of(cls, vocabulary: list[str], orders: list[Ngrams]) -> "NgramModel":
        """Index `orders`, dropping repeats and the n-grams that no history can reach."""
        model = cls(vocabulary, [], [])
        for ngrams in orders:
            prefixes = model.find(ngrams.words[:, :-1])
            keys, first = np.unique(prefixes * len(vocabulary) + ngrams.words[:, -1], return_index=True)
            model.orders.append(ngrams.select(first[keys >= 0]))
            model.keys.append(keys[keys >= 0])
        return model

    def find(self, words: np.ndarray) -> np.ndarray:
        """The index of each row of `words` [count, n] among the n-grams, or -1."""
        index = np.zeros(len(words), np.int64)
        for keys, column in zip(self.keys, words.T, strict=False):
            if not len(keys):
                return np.full(len(words), -1)
            wanted = index * len(self.vocabulary) + column
            index = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            index[keys[index] != wanted] = -1
        return index

    @classmethod
    def read(cls, path: Path) -> "NgramModel":
        lines = read_lines(path)
        if not any(line == "\\data\\" for _, line in lines):
            raise SenoneError("is not an ARPA language model: it has no \\data\\ line", path)
        ids = {SENTENCE_START: 0, SENTENCE_END: 1}
        declared: dict[int, int] = {}
        orders: list[Ngrams] = []
        number, line = next(lines, (0, ""))
        while count := _COUNT.fullmatch(line):
            declared[int(count[1])] = int(count[2])
            number, line = next(lines, (number, ""))
        while (section := _SECTION.fullmatch(line)) and int(section[1]) == len(orders) + 1:
            ngrams, number, line = _read_section(lines, len(orders) + 1, ids, path)
            orders.append(ngrams)
        if not line and sum(len(ngrams.words) for ngrams in orders) != sum(declared.values()):
            raise SenoneError("is truncated: it ends before \\end\\", path)
        if line not in ("", "\\end\\") or not orders:
            raise SenoneError(f"expected \\{len(orders) + 1}-grams: or \\end\\, found {line[:40]!r}", path, number)
        if 1 not in orders[0].words:
            raise SenoneError(f"has no unigram for {SENTENCE_END}, so no sentence could end", path)
        return cls.of(list(ids), orders)

    def write(self, path: Path) -> None:
        write_lines(path, self._arpa_lines())

    def _arpa_lines(self) -> Iterator[str]:
        yield "\\data\\"
        yield from (f"ngram {n}={len(ngrams.words)}" for n, ngrams in enumerate(self.orders, 1))
        vocabulary = np.array(self.vocabulary, object)
        for n, ngrams in enumerate(self.orders, 1):
            yield f"\n\\{n}-grams:"
            for first in range(0, len(ngrams.words), 1 << 16):
                words, log_probs, backoffs = (column[first : first + (1 << 16)] for column in ngrams)
                texts = map(" ".join, vocabulary[words].tolist())
                rows = zip(log_probs.clip(_NEVER).tolist(), texts, backoffs.tolist(), strict=True)
                yield "\n".join([f"{p:.6f}\t{text}\t{b:.6f}" if b else f"{p:.6f}\t{text}" for p, text, b in rows])
        yield "\n\\end\\"


def _read_section(
    lines: Iterator[tuple[int, str]], order: int, ids: dict[str, int], path: Path
) -> tuple[Ngrams, int, str]:
    """One order's n-grams, and the line that follows them."""
    words, log_probs, backoffs = array("i"), array("f"), array("f")
    number, following = 0, ""
    for number, line in lines:
        if line.startswith("\\"):
            following = line
            break
        fields = split_words(line)
        try:
            log_prob, backoff = float(fields[0]), float(fields[-1]) if len(fields) == order + 2 else 0.0
        except (ValueError, IndexError):
            log_prob = backoff = math.nan
        if not (order < len(fields) <= order + 2 and log_prob + backoff < math.inf):
            expected = f"expected a log-probability, {order} word(s) and maybe a back-off weight"
            raise SenoneError(f"{expected}, found {line[:60]!r}", path, number)
        for word in fields[1 : order + 1]:
            if word not in ids:
                word = word.lower() if word.lower() in (SENTENCE_START, SENTENCE_END) else word
            words.append(ids.setdefault(word, len(ids)))
        log_probs.append(max(log_prob, _NEVER))
        backoffs.append(max(backoff, _NEVER))
    return (
        Ngrams(np.array(words).reshape(-1, order), np.array(log_probs), np.array(backoffs)),
        number,
        following,
    )
