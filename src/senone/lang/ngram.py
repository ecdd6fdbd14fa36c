"""Back-off n-gram models as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.lang.arpa import END, NEVER, START, parse_arpa, write_arpa
from senone.lang.fields import Block, read_blocks
from senone.runtime.bisection import index_of
from senone.runtime.jit import kernel
from senone.runtime.workers import Workers

HIGHEST_ORDER = 32

_LEAST_MASS = 1e-6  # less than this is lost in the rounding of logarithms
_ROWS_AT_ONCE = 1 << 18


class Ngrams(NamedTuple):
    """All n-grams of one order. Logarithms are to base 10."""

    words: np.ndarray
    """int32 [count, n]"""
    log_probs: np.ndarray
    backoffs: np.ndarray

    @classmethod
    def blank(cls, words: np.ndarray) -> "Ngrams":
        """N-grams whose values are yet to be filled in."""
        return cls(words, np.zeros(len(words), np.float32), np.zeros(len(words), np.float32))

    def select(self, which: np.ndarray) -> "Ngrams":
        return Ngrams(self.words[which], self.log_probs[which], self.backoffs[which])

    def probabilities(self) -> np.ndarray:
        """With none for <s>, which is never predicted, whatever a file says."""
        return from_logs(self.log_probs) * (self.words[:, -1] != START)


def from_logs(logarithms: np.ndarray) -> np.ndarray:
    return np.exp(logarithms * np.log(np.float64(10)))


def to_logs(values: np.ndarray) -> np.ndarray:
    return np.log10(np.maximum(values, 10**NEVER)).astype(np.float32)


@dataclass(frozen=True)
class NgramModel:
    """Each order is sorted by (index of its prefix in the order below, last word), so that it can be searched."""

    vocabulary: list[str]
    orders: list[Ngrams]
    keys: list[np.ndarray]
    _first_children: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, vocabulary: list[str], orders: list[Ngrams]) -> "NgramModel":
        """Index `orders`, dropping repeats and the n-grams that no history can reach."""
        model = cls(vocabulary, [], [])
        for ngrams in orders:
            keys = model.find(ngrams.words[:, :-1]) * len(vocabulary) + ngrams.words[:, -1]
            if (keys[:1] < 0).any() or (keys[1:] <= keys[:-1]).any():
                keys, first = np.unique(keys, return_index=True)
                ngrams, keys = ngrams.select(first[keys >= 0]), keys[keys >= 0]
            model.orders.append(ngrams)
            model.keys.append(keys)
        return model

    @classmethod
    def read(cls, path: Path) -> "NgramModel":
        return cls.parse(read_blocks(path), path)

    @classmethod
    def parse(cls, blocks: Iterator[Block], path: Path) -> "NgramModel":
        vocabulary, sections = parse_arpa(blocks, path, HIGHEST_ORDER)
        return cls.of(vocabulary, [Ngrams(*section) for section in sections])

    def write(self, path: Path, workers: Workers | None = None) -> None:
        write_arpa(path, self.vocabulary, self.orders, workers or Workers())

    @property
    def num_ngrams(self) -> int:
        return sum(map(len, self.keys))

    def histories(self, n: int) -> np.ndarray:
        """The index of each n-gram of `orders[n]`, less its last word, in the order below. For unigrams it is 0."""
        return self.keys[n] // len(self.vocabulary)

    def num_histories(self, n: int) -> int:
        return len(self.keys[n - 1]) if n else 1

    def find(self, words: np.ndarray) -> np.ndarray:
        """The index of each row of `words` [count, n] among the n-grams, or -1."""
        index = np.zeros(len(words), np.int64)
        for n, column in enumerate(words.T):
            index = self._extend(n, index, column)
        return index

    def _extend(self, n: int, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The index in `orders[n]` of each history followed by its word, or -1."""
        if n >= len(self.keys):
            return np.full(len(words), -1)
        if n not in self._first_children:
            counts = np.bincount(self.histories(n), minlength=self.num_histories(n))
            self._first_children[n] = np.concatenate([[0], np.cumsum(counts)])
        words = np.ascontiguousarray(words, np.int32)
        return _search(self.keys[n], self._first_children[n], len(self.vocabulary), histories, words)

    def log_probs(self, words: np.ndarray) -> np.ndarray:
        """log P(last word | the others) for each row of `words` [count, n], backing off. -1 stands for no word."""
        result = np.zeros(len(words))
        for first in range(0, len(words), _ROWS_AT_ONCE):
            waiting = np.arange(first, min(first + _ROWS_AT_ONCE, len(words)))
            for n in reversed(range(min(words.shape[1], len(self.orders)))):
                rows = words[waiting, -n - 1 :]
                histories = self.find(rows[:, :-1])
                found = self._extend(n, histories, rows[:, -1])
                result[waiting[found >= 0]] += self.orders[n].log_probs[found[found >= 0]]
                waiting, histories = waiting[found < 0], histories[found < 0]
                if n:
                    result[waiting[histories >= 0]] += self.orders[n - 1].backoffs[histories[histories >= 0]]
            result[waiting] = -np.inf
        return result

    def within(self, vocabulary: list[str], ids: np.ndarray) -> "NgramModel":
        """The n-grams that sentences can hold, with word i renumbered `ids[i]`, or left out where that is -1."""
        orders, ids = [], ids.astype(np.int32)
        for ngrams in self.orders:
            words = ids[ngrams.words]
            usable = words[:, -1] >= 0  # `of` drops those whose prefixes are dropped
            if words.shape[1] > 1:
                usable &= (words[:, -1] != START) & (words[:, -2] != END)
            renumbered = ngrams._replace(words=words)
            orders.append(renumbered if usable.all() else renumbered.select(usable))
        return NgramModel.of(vocabulary, orders)

    def normalised(self) -> "NgramModel":
        """With the back-off weights that make every history's distribution sum to 1.

        Listed probabilities change only where no weight can do that: where they leave nothing over, or no word out.
        """
        model = NgramModel(self.vocabulary, [], [])
        for n, ngrams in enumerate(self.orders):
            histories, size, probabilities = self.histories(n), self.num_histories(n), ngrams.probabilities()
            lower = from_logs(model.log_probs(ngrams.words[:, 1:])) if n else np.ones(len(histories))
            listed, below = (np.bincount(histories, values, size) for values in (probabilities, lower))
            can_back_off = below < 1 - _LEAST_MASS
            left = np.maximum(1 - listed, _LEAST_MASS) * can_back_off
            if n:
                weights = np.divide(left, 1 - below, np.ones(size), where=can_back_off)
                model.orders[-1].backoffs[:] = to_logs(weights)
            scales = np.divide(1 - left, listed, np.ones(size), where=listed > 0)
            log_probs = to_logs(probabilities * scales[histories])
            model.orders.append(Ngrams(ngrams.words, log_probs, np.zeros_like(log_probs)))
            model.keys.append(self.keys[n])
        return model


@kernel
def _search(
    keys: np.ndarray, first_children: np.ndarray, size: int, histories: np.ndarray, words: np.ndarray
) -> np.ndarray:
    found = np.full(len(words), -1)
    last_wanted, last_found = -1, -1
    for row in range(len(words)):
        if histories[row] < 0 or words[row] < 0:
            continue
        wanted = histories[row] * size + words[row]
        if wanted != last_wanted:  # sorted rows ask for the same prefix many times running
            last_wanted = wanted
            last_found = index_of(keys, first_children[histories[row]], first_children[histories[row] + 1], wanted)
        found[row] = last_found
    return found
