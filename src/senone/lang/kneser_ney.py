"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in array operations.

    P(w | h) = (c(h w) - D(c(h w))) / c(h .) + gamma(h) P(w | h without its first word)

At the highest order, and for n-grams that begin a sentence, c counts occurrences. Elsewhere it counts the
distinct words that precede the n-gram. gamma(h) is the mass that the discounts D took from h.
"""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from senone.errors import SenoneError
from senone.lang.arpa import END, START
from senone.lang.ngram import NgramModel, Ngrams, to_logs
from senone.lang.symbols import SENTENCE_END, SENTENCE_START

_SMALL_TEXT_DISCOUNTS = np.array([0, 0.5, 1.0, 1.5])
_MOST_TOKENS = (1 << 31) - 1


def estimate(sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = ()) -> NgramModel:
    """A model of `sentences`, in which the words of `vocabulary` have a probability even if they are unseen."""
    ids = {word: number for number, word in enumerate(dict.fromkeys([SENTENCE_START, SENTENCE_END, *vocabulary]))}
    stream = array("i")
    for sentence in sentences:
        stream.extend([START, *[ids.setdefault(word, len(ids)) for word in sentence], END])
    return estimate_numbered(np.asarray(stream), order, list(ids))


def estimate_numbered(tokens: np.ndarray, order: int, vocabulary: list[str], ignored: int = -1) -> NgramModel:
    """From sentences laid end to end, each between <s> and </s>. Orders longer than any sentence are left out.

    The word `ignored` stands for those outside the vocabulary. It is in no n-gram but its unigram, and its counts are
    discounted whole: a history that strange words follow is one that backs off often.
    """
    if not len(tokens):
        raise SenoneError("there is no text to estimate a language model from")
    if len(tokens) > _MOST_TOKENS:
        raise SenoneError(f"a language model can be estimated from at most {_MOST_TOKENS:,} words")
    size = len(vocabulary)
    keys, counts, suffixes = _count(tokens, order, size)
    orders = _smooth(keys, counts, suffixes, size, ignored)
    del counts, suffixes
    if ignored < 0:
        return NgramModel(vocabulary, orders, keys)
    orders[0].backoffs[ignored] = 0
    for n in range(1, len(orders)):
        orders[n] = orders[n].select((orders[n].words != ignored).all(axis=1))
    return NgramModel.of(vocabulary, [ngrams for ngrams in orders if len(ngrams.words)])


def _smooth(
    keys: list[np.ndarray], counts: list[np.ndarray], suffixes: list[np.ndarray], size: int, ignored: int
) -> list[Ngrams]:
    orders: list[Ngrams] = []
    words, lower = np.empty((1, 0), np.int32), np.array([1 / (size - 1)])
    for n in range(len(keys)):
        history, last = np.divmod(keys[n], size)
        words = np.column_stack([words[history], last.astype(np.int32)])
        count = counts[n]
        if n + 1 < len(keys):
            count = np.where(words[:, 0] == START, count, np.bincount(suffixes[n + 1], minlength=len(count)))
        count = count * (last != START)
        taken = np.where(last == ignored, count, _discounts(count)[count.clip(max=3)])
        totals = np.bincount(history, count, len(lower))
        gamma = np.divide(np.bincount(history, taken, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
        lower = (count - taken) / totals[history] + gamma[history] * lower[suffixes[n]]
        if orders:
            orders[-1].backoffs[:] = to_logs(gamma)
        log_probs = to_logs(lower * (last != START))
        orders.append(Ngrams(words, log_probs, np.zeros_like(log_probs)))
    return orders


def _count(tokens: np.ndarray, order: int, size: int) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
    """For each order: the n-grams' keys, their counts, and the index of each less its first word."""
    keys = [np.arange(size)]
    counts = [np.bincount(tokens, minlength=size)]
    suffixes = [np.zeros(size, np.int32)]
    ending_at = tokens  # the index of the n-gram that ends at each token, or -1 across sentences
    for _ in range(1, order):
        ends = np.flatnonzero((ending_at[:-1] >= 0) & (tokens[1:] != START)).astype(np.int32) + 1
        if not len(ends):
            break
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
