"""A back-off n-gram model as a compact trie, with logarithms rounded to a byte. It is searched as it is stored."""

from typing import NamedTuple

import numpy as np

from senone.io.kaldi import Reader, Writer
from senone.lang.ngram import HIGHEST_ORDER, NgramModel, Ngrams

STEP = 1 / 24
"""The unit of costs, which are negated logarithms to base 10."""
BACKOFF_ZERO = 64
"""The code of a back-off weight of 1. Pruning leaves some above that."""


class NgramTrie(NamedTuple):
    """Node 0 is the empty history. The n-grams follow, order by order, each sorted by history and then by word."""

    words: np.ndarray
    """int32: the last word of each node."""
    first_children: np.ndarray
    """int32 [nodes + 1]"""
    costs: np.ndarray
    backoffs: np.ndarray
    """uint8, as are the costs."""

    @classmethod
    def of(cls, model: NgramModel) -> "NgramTrie":
        def column(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.zeros(1, parts[0].dtype), *parts])

        def codes(logarithms: list[np.ndarray], zero: int) -> np.ndarray:
            return np.rint(zero - column(logarithms) / STEP).clip(0, 255).astype(np.uint8)

        counts = [np.bincount(model.histories(n), minlength=model.num_histories(n)) for n in range(len(model.orders))]
        return cls(
            column([ngrams.words[:, -1] for ngrams in model.orders]),
            _starts(np.concatenate([*counts, np.zeros(len(model.keys[-1]), np.int64)])),
            codes([ngrams.log_probs for ngrams in model.orders], 0),
            codes([ngrams.backoffs for ngrams in model.orders], BACKOFF_ZERO),
        )

    @classmethod
    def read(cls, reader: Reader, num_words: int) -> "NgramTrie":
        size = reader.expect("<NgramTrie>").count()
        words, counts = _read_planes(reader, size), _read_planes(reader, size)
        trie = cls(words, _starts(counts), reader.view("u1", size).copy(), reader.view("u1", size).copy())
        is_whole = size > 1 and counts.sum() == size - 1 and words.max() < num_words
        reader.check(is_whole and trie.ends_of_orders()[-1] == size, "holds a damaged n-gram model")
        return trie

    def write(self, out: Writer) -> None:
        out.token("<NgramTrie>").integer(len(self.words))
        _write_planes(out, self.words)
        _write_planes(out, np.diff(self.first_children))
        out.raw(self.costs.tobytes()).raw(self.backoffs.tobytes())

    def ends_of_orders(self) -> list[int]:
        """Where the root ends, then the unigrams, and so on."""
        ends = [1]
        while ends[-1] < len(self.words) and len(ends) <= HIGHEST_ORDER:
            ends.append(int(self.first_children[ends[-1]]))
        return ends

    def model(self, vocabulary: list[str]) -> NgramModel:
        orders, words, ends = [], np.empty((1, 0), np.int32), self.ends_of_orders()
        for before, start, end in zip([0, *ends], ends, ends[1:], strict=False):
            histories = np.repeat(words, np.diff(self.first_children[before : start + 1]), axis=0)
            words = np.column_stack([histories, self.words[start:end]])
            costs, backoffs = (codes[start:end].astype(np.float32) for codes in (self.costs, self.backoffs))
            orders.append(Ngrams(words, -STEP * costs, STEP * (BACKOFF_ZERO - backoffs)))
        return NgramModel.of(vocabulary, orders)


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(np.concatenate([np.ones(1, np.int32), counts]), dtype=np.int32)


def _write_planes(out: Writer, values: np.ndarray) -> None:
    """All the lowest bytes, then the next, for as long as any is not zero: so they compress best."""
    width = (int(values.max()).bit_length() + 7) // 8
    out.integer(width).raw(values.astype("<i4").view("u1").reshape(-1, 4).T[:width].tobytes())


def _read_planes(reader: Reader, size: int) -> np.ndarray:
    width, values = reader.integer(), np.zeros((size, 4), np.uint8)
    reader.check(0 <= width < 4, "holds a damaged n-gram model")
    for place, plane in enumerate(reader.view("u1", width, size)):
        values[:, place] = plane
    return values.view("<i4")[:, 0]
