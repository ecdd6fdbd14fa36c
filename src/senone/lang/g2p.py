"""Pronunciations from spellings, by a joint n-gram model (Bisani and Ney, 2008).

A word is a sequence of graphones: each is one letter with the phones, maybe none, that it stands for. An n-gram model
of those sequences reads from right to left, as endings say more about what precedes them than the reverse.
"""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from senone.io.kaldi import Reader, Writer, read_object, write_object
from senone.io.text import split_words
from senone.lang.arpa import END, START
from senone.lang.ngram_trie import BACKOFF_ZERO, STEP, NgramTrie
from senone.lang.spoken import is_marker
from senone.runtime.bisection import index_of
from senone.runtime.jit import kernel, lean_helper

FILE_NAME = "g2p.gz"
LONGEST_WORD = 100
"""In letters. Anything longer is no word, and gets no pronunciation."""

Phones = tuple[str, ...]
Graphone = tuple[str, Phones]

_WIDTH, _MOST_WIDTH = 24, 256
_BEAM = round(5 / STEP)
_LIKELY_MOST, _LIKELY_SHARE = 3, 0.25
_HANGUL = re.compile("[\uac00-\ud7a3]+")
_BASE_LETTERS = re.compile(r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]{1,2})(?: WITH .*)?")


def letters_of(word: str) -> str:
    """Without case, and with Hangul's syllables taken apart."""
    if word.isascii():
        return word.lower()
    return _HANGUL.sub(lambda match: unicodedata.normalize("NFD", match[0]), "".join(split_words(word.casefold())))


def likely_among(found: list[tuple[Phones, float]]) -> list[tuple[Phones, float]]:
    """The few pronunciations that are worth a place in a lexicon, where the likeliest has the probability 1."""
    return [(phones, p / found[0][1]) for phones, p in found[:_LIKELY_MOST] if p >= _LIKELY_SHARE * found[0][1]]


class G2p:
    def __init__(self, graphones: list[Graphone], ngrams: NgramTrie):
        """`graphones` are sorted, and are the words of `ngrams` that follow <s> and </s>."""
        self.graphones, self.ngrams = graphones, ngrams
        self._order = len(ngrams.ends_of_orders()) - 1
        self._phones: list[Phones] = [(), (), *(phones for _, phones in graphones)]
        self._ranges: dict[str, tuple[int, int]] = {}
        for number, (letter, _) in enumerate(graphones, END + 1):
            self._ranges[letter] = self._ranges.get(letter, (number,))[0], number + 1

    @classmethod
    def read(cls, path: Path) -> "G2p":
        def parse(reader: Reader) -> G2p:
            count = reader.expect("<G2p>").count()
            rows = (reader.line().split(" ") for _ in range(count))
            graphones = [(letter, tuple(phones)) for letter, *phones in rows]
            return cls(graphones, NgramTrie.read(reader, END + 1 + count))

        return read_object(path, parse)

    def write(self, path: Path) -> None:
        def header(out: Writer) -> None:
            lines = "".join(" ".join([letter, *phones]) + "\n" for letter, phones in self.graphones)
            out.token("<G2p>").integer(len(self.graphones)).raw(lines.encode())

        write_object(path, header, self.ngrams.write)

    def can_read(self, word: str) -> bool:
        """Whether `word` is neither a numeral nor a marker such as `[noise]`, and no letter would be passed over."""
        letters = [letter for letter in letters_of(word) if letter.isalnum()]
        return not is_marker(word) and any(map(str.isalpha, letters)) and all(map(self._known, letters))

    def pronounce(self, word: str, most: int = 1) -> list[tuple[Phones, float]]:
        """The likeliest pronunciations, with their probabilities given the spelling. Unknown letters are silent."""
        letters = "".join(map(self._known, letters_of(word)))
        if len(letters) > LONGEST_WORD or not any(map(str.isalnum, letters)):
            return []
        ranges = np.array([*(self._ranges[letter] for letter in reversed(letters)), (END, END + 1)], np.int32)
        paths, costs = _search(*self.ngrams, self._order, ranges, min(max(_WIDTH, 2 * most), _MOST_WIDTH))
        weights: dict[Phones, float] = defaultdict(float)
        for path, cost in zip(paths.tolist(), costs.tolist(), strict=True):
            if phones := tuple([phone for graphone in path for phone in self._phones[graphone]]):
                weights[phones] += 10 ** (-STEP * cost)
        total, ranked = sum(weights.values()), sorted(weights, key=weights.__getitem__, reverse=True)
        return [(phones, weights[phones] / total) for phones in ranked[:most]]

    def likely(self, word: str) -> list[tuple[Phones, float]]:
        return likely_among(self.pronounce(word, _LIKELY_MOST))

    def _known(self, letter: str) -> str:
        """`letter`, or what the model knows of the letters that it is built on."""
        if letter in self._ranges:
            return letter
        parts = unicodedata.normalize("NFKD", letter).lower()
        with suppress(ValueError):  # strokes and ligatures are not accents to Unicode, but its names tell
            if match := _BASE_LETTERS.fullmatch(unicodedata.name(parts[0])):
                parts = match[1].lower() + parts[1:]
        return "".join(part for part in parts if part in self._ranges)


@lean_helper
def _first_from(words: np.ndarray, low: int, high: int, word: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if words[middle] < word:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _search(
    words: np.ndarray,
    first_children: np.ndarray,
    costs: np.ndarray,
    backoffs: np.ndarray,
    order: int,
    ranges: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The best `width` ways to take a graphone from each of `ranges`, last first, and their costs above the best.

    A hypothesis keeps the node of each of its suffixes, by length, or -1 where the model has none.
    """
    steps = len(ranges)
    totals, sources = np.zeros((steps + 1, width), np.int64), np.zeros((steps + 1, width), np.int64)
    taken, nodes = np.zeros((steps + 1, width), np.int64), np.zeros((steps + 1, width, order + 1), np.int64)
    offered_by = np.zeros(ranges.max(), np.int64)
    nodes[0, 0, 2:], nodes[0, 0, 1] = -1, 1 + START
    count, visit = 1, 0
    for step in range(1, steps + 1):
        low, high, found = ranges[step - 1, 0], ranges[step - 1, 1], 0
        for source in range(count):
            total, visit = totals[step - 1, source], visit + 1
            for length in range(order - 1, -1, -1):
                node = nodes[step - 1, source, length]
                if node < 0:
                    continue
                end = first_children[node + 1]
                for child in range(_first_from(words, first_children[node], end, low), end):
                    word, cost = words[child], total + np.int64(costs[child])
                    if word >= high:
                        break
                    if offered_by[word] == visit:
                        continue
                    offered_by[word] = visit
                    if (found and cost > totals[step, 0] + _BEAM) or (found == width and cost >= totals[step, -1]):
                        continue
                    found = min(found + 1, width)
                    place = found - 1
                    while place and totals[step, place - 1] > cost:
                        totals[step, place], sources[step, place] = totals[step, place - 1], sources[step, place - 1]
                        taken[step, place] = taken[step, place - 1]
                        place -= 1
                    totals[step, place], sources[step, place], taken[step, place] = cost, source, word
                total += np.int64(backoffs[node]) - BACKOFF_ZERO
        while found and totals[step, found - 1] > totals[step, 0] + _BEAM:
            found -= 1
        count = found
        for place in range(count):
            for length in range(order - 1):
                node, longer = nodes[step - 1, sources[step, place], length], -1
                if node >= 0:
                    longer = index_of(words, first_children[node], first_children[node + 1], taken[step, place])
                nodes[step, place, length + 1] = longer

    paths = np.empty((count, steps), np.int64)
    for row in range(count):
        place = row
        for step in range(steps, 0, -1):
            paths[row, steps - step], place = taken[step, place], sources[step, place]
    return paths, totals[steps, :count] - totals[steps, 0]
