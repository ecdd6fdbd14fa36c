"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in array operations.

    P(w | h) = (c(h w) - D(c(h w))) / c(h .) + gamma(h) P(w | h without its first word)

At the highest order, and for n-grams that begin a sentence, c counts occurrences. Elsewhere it counts the
distinct words that precede the n-gram. gamma(h) is the mass that the discounts D took from h.
"""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from senone.errors import SenoneError
from senone.lang.ngram import NgramModel, Ngrams
from senone.lang.symbols import SENTENCE_END, SENTENCE_START

_START, _END = 0, 1
_SMALL_TEXT_DISCOUNTS = np.array([0, 0.5, 1.0, 1.5])


def estimate(sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = ()) -> NgramModel:
    """A model of `sentences`, in which the words of `vocabulary` have a probability even if they are unseen."""
    ids = {word: number for number, word in enumerate(dict.fromkeys([SENTENCE_START, SENTENCE_END, *vocabulary]))}
    stream = array("i")
    for sentence in sentences:
        stream.extend([_START, *[ids.setdefault(word, len(ids)) for word in sentence], _END])
    if not stream:
        raise SenoneError("there is no text to estimate a language model from")
    size = len(ids)
    keys, counts, suffixes = _count(np.asarray(stream), order, size)

    orders: list[Ngrams] = []
    words, lower = np.empty((1, 0), np.int32), np.array([1 / (size - 1)])
    for n in range(order):
        history, last = np.divmod(keys[n], size)
        words = np.column_stack([words[history], last.astype(np.int32)])
        count = counts[n]
        if n + 1 < order:
            count = np.where(words[:, 0] == _START, count, np.bincount(suffixes[n + 1], minlength=len(count)))
        count = count * (last != _START)
        taken = _discounts(count)[count.clip(max=3)]
        totals = np.bincount(history, count, len(lower))
        gamma = np.divide(np.bincount(history, taken, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
        lower = (count - taken) / totals[history] + gamma[history] * lower[suffixes[n]]
        if orders:
            orders[-1].backoffs[:] = np.log10(gamma)
        log_probs = np.where(last == _START, -99, np.log10(lower)).astype(np.float32)
        orders.append(Ngrams(words, log_probs, np.zeros_like(log_probs)))
    return NgramModel(list(ids), orders, keys)


def _count(tokens: np.ndarray, order: int, size: int) -> tuple[list[np.ndarray], ...]:
    """For each order: the n-grams' keys, their counts, and the index of each less its first word."""
    keys, counts, suffixes = (
        [np.arange(size)],
        [np.bincount(tokens, minlength=size)],
        [np.zeros(size, np.int32)],
    )
    ending_at = tokens  # the index of the n-gram that ends at each token, or -1 across sentences
    for _ in range(1, order):
        ends = np.flatnonzero((ending_at[:-1] >= 0) & (tokens[1:] != _START)).astype(np.int32) + 1
        distinct, which = np.unique(ending_at[ends - 1].astype(np.int64) * size + tokens[ends], return_inverse=True)
        suffix = np.empty(len(distinct), np.int32)
        suffix[which] = ending_at[ends]
        ending_at = np.full(len(tokens), -1, np.int32)
        ending_at[ends] = which
        keys.append(distinct)
        counts.append(np.bincount(which))
        suffixes.append(suffix)
    return keys, counts, suffixes


def _discounts(counts: np.ndarray) -> np.ndarray:
    """D(0) to D(3+), from how many n-grams have each count."""
    having = np.bincount(counts.clip(max=5), minlength=6)[1:5].astype(float)
    if not having.all():
        return _SMALL_TEXT_DISCOUNTS
    count = np.arange(1, 4)
    discounts = count - (count + 1) * having[0] / (having[0] + 2 * having[1]) * having[1:] / having[:-1]
    return np.concatenate([[0], discounts]) if (discounts > 0).all() else _SMALL_TEXT_DISCOUNTS
