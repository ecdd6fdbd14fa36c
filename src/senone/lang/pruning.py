"""Entropy pruning (Stolcke, 1998), mended for Kneser-Ney models.

An n-gram is worth the relative entropy that the model would gain if it alone were dropped, and its history's back-off
weight renormalised. Stolcke takes the probability of the history from the lower orders, and leaves those orders as they
are. But Kneser-Ney's lower orders describe only the words that the higher ones leave out, so both go wrong (Chelba,
Brants, Neveitt and Xu, 2010). Here the model is run as a Markov chain, to learn how often it generates each n-gram.
Those counts weigh the histories, and the n-grams that stay are fitted to them by maximum likelihood, so that each order
takes over what the one above it lost.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from senone.lang.arpa import END, START
from senone.lang.ngram import NgramModel, Ngrams, from_logs, to_logs

_CHAIN_STEPS, _FITTING_STEPS = 4, 6  # more change perplexity by less than a thousandth
_PRIOR = 1e-6  # the share of a history's count that holds its old distribution, where the text would say nothing
_TINY = 1e-30


class _Order(NamedTuple):
    """One order of a model. Its histories are the n-grams of the order below, and so are their suffixes."""

    histories: np.ndarray
    suffixes: np.ndarray
    probabilities: np.ndarray
    num_histories: int

    def by_history(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.histories, values, self.num_histories)

    def by_suffix(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.suffixes, values, self.num_histories)


class _Counts(NamedTuple):
    """How often, for each word of text, the last words spell each n-gram of one order, and each of its histories."""

    ngrams: np.ndarray
    histories: np.ndarray


def prune(model: NgramModel, max_ngrams: int, order: int | None = None) -> NgramModel:
    """A model of at most `max_ngrams` n-grams and, if given, of at most `order`. No unigram is ever dropped."""
    if model.num_ngrams <= max_ngrams and len(model.orders) <= (order or len(model.orders)):
        return model
    model, orders = _with_suffixes(model.within(model.vocabulary, np.arange(len(model.vocabulary))))
    counts = _expected_counts(model, orders)
    kept = _choose(orders, _worth(orders, counts)[:order], max_ngrams)

    small = NgramModel.of(model.vocabulary, [n.select(which) for n, which in zip(model.orders, kept, strict=False)])
    kept_histories = [np.zeros(1, np.int64), *kept]
    counts = [_Counts(counts[n].ngrams[which], counts[n].histories[kept_histories[n]]) for n, which in enumerate(kept)]
    fitted = _fit(_orders(small), counts)
    refitted = [ngrams._replace(log_probs=to_logs(p)) for ngrams, p in zip(small.orders, fitted, strict=True)]
    return NgramModel(small.vocabulary, refitted, small.keys).normalised()


def _orders(model: NgramModel) -> list[_Order]:
    return [
        _Order(model.histories(n), model.find(ngrams.words[:, 1:]), ngrams.probabilities(), model.num_histories(n))
        for n, ngrams in enumerate(model.orders)
    ]


def _with_suffixes(model: NgramModel) -> tuple[NgramModel, list[_Order]]:
    """The same distribution, from a model that lists each n-gram less its first word too."""
    orders = _orders(model)
    if all((order.suffixes >= 0).all() for order in orders):
        return model, orders
    listed = list(model.orders)
    for n in range(len(listed) - 1, 0, -1):
        suffixes = listed[n].words[:, 1:]
        lacking = suffixes[model.find(suffixes) < 0]
        added = Ngrams.blank(lacking)._replace(log_probs=to_logs(from_logs(model.log_probs(lacking))))
        listed[n - 1] = Ngrams(*map(np.concatenate, zip(listed[n - 1], added, strict=True)))
    model = NgramModel.of(model.vocabulary, listed)
    return model, _orders(model)


def _left_over(order: _Order, probabilities: np.ndarray) -> np.ndarray:
    return np.maximum(1 - order.by_history(probabilities), _PRIOR)


def _expected_counts(model: NgramModel, orders: list[_Order]) -> list[_Counts]:
    """By power iteration. An n-gram's count is that of its history at the next word, unless it ends the sentence.

    A history h is reached directly, when no longer one is listed, and from each longer one g that backs off to it:
        reach(h) = count(h) + sum over g of (reach(g) backoff(g) - count(g))
    The count of (h, w) is reach(h) P(w | h), plus what each listed (g, w) has beyond what backing off would give it.
    """
    backoffs, gains = [np.ones(1)], [orders[0].probabilities]
    for lower, order in pairwise(orders):
        below = lower.probabilities[order.suffixes]
        backoffs.append(_left_over(order, order.probabilities) / _left_over(order, below))
        gains.append(order.probabilities - backoffs[-1][order.histories] * below)
    last_words = [ngrams.words[:, -1] for ngrams in model.orders]
    goes_on = [words != END for words in last_words]

    ngrams = [orders[0].probabilities, *(np.zeros(len(order.histories)) for order in orders[1:])]
    for _ in range(_CHAIN_STEPS + len(orders)):
        histories = [
            ngrams[0].sum(keepdims=True),
            *(count * going for count, going in zip(ngrams[:-1], goes_on, strict=False)),
        ]
        if len(orders) > 1:
            histories[1][last_words[0] == START] = ngrams[0][last_words[0] == END].sum()
        reach, surplus = histories[-1], np.zeros(1)
        for n in reversed(range(len(orders))):
            # What the longer histories add is `surplus`; with it goes what this order has beyond the one below.
            ngrams[n] = (reach[orders[n].histories] * orders[n].probabilities + surplus).clip(0)
            if n:
                surplus = orders[n].by_suffix(reach[orders[n].histories] * gains[n] + surplus)
                reach = histories[n - 1] + orders[n - 1].by_suffix(reach * backoffs[n] - histories[n])
    return [_Counts(*pair) for pair in zip(ngrams, histories, strict=True)]


def _worth(orders: list[_Order], counts: list[_Counts]) -> list[np.ndarray]:
    """Stolcke's measure, on the distributions that the counts make at each order."""
    worth, lower = list[np.ndarray](), np.zeros(1)
    for order, count in zip(orders, counts, strict=True):
        weight = count.histories[order.histories]
        own = (count.ngrams / (weight + _TINY)).clip(_TINY)
        if worth:
            below = lower[order.suffixes]
            left, left_below = (_left_over(order, p)[order.histories] for p in (own, below))
            new_backoff = (left + own) / (left_below + below)
            gain = own * np.log(own / (new_backoff * below)) + left * np.log(left / (left_below * new_backoff))
            worth.append(weight * gain)
        else:
            worth.append(np.full(len(own), np.inf))
        lower = own
    return worth


def _choose(orders: list[_Order], worth: list[np.ndarray], max_ngrams: int) -> list[np.ndarray]:
    """The indices of the n-grams to keep, for each order that keeps any. Each brings its prefix and suffix along."""
    for n in range(len(worth) - 1, 1, -1):
        np.maximum.at(worth[n - 1], orders[n].histories, worth[n])
        np.maximum.at(worth[n - 1], orders[n].suffixes, worth[n])
    everything = np.concatenate(worth)
    size = min(max(max_ngrams, len(worth[0])), len(everything))
    least = np.partition(everything, -size)[-size]
    keep = everything > least
    keep[np.flatnonzero(everything == least)[: size - keep.sum()]] = True  # lower orders come first, and win ties
    by_order = np.split(keep, np.cumsum([len(values) for values in worth])[:-1])
    return [np.flatnonzero(which) for which in by_order if which.any()]


def _fit(orders: list[_Order], counts: list[_Counts]) -> list[np.ndarray]:
    """The probabilities under which text with `counts` is likeliest.

    A history h predicts only the words that longer histories g don't list, so its sample is truncated. With b(g) the
    count that backs off from g and S(g) the mass at h of g's words, b(g) / (1 - S(g)) draws from h would yield that
    many. Each step divides a word's count by the draws in which it could have shown (Hunter's MM algorithm, 2004).
    """
    backing_off = [
        (count.histories - order.by_history(count.ngrams)).clip(0) for order, count in zip(orders, counts, strict=True)
    ]
    fitted = []
    for n, (order, count) in enumerate(zip(orders, counts, strict=True)):
        prior = _PRIOR * count.histories + _TINY
        own, direct = count.ngrams, count.histories
        if above := orders[n + 1 : n + 2]:
            own = (own - above[0].by_suffix(counts[n + 1].ngrams)).clip(0)
            direct = (direct - order.by_suffix(counts[n + 1].histories)).clip(0)
        own = own + prior[order.histories] * order.probabilities
        rest = backing_off[n] + prior * _left_over(order, order.probabilities) if n else np.zeros(1)
        probabilities = order.probabilities
        for _ in range(_FITTING_STEPS if above else 1):
            draws, hidden = direct + prior, np.zeros(1)
            for longer in above:
                drawn = backing_off[n + 1] / _left_over(longer, probabilities[longer.suffixes])
                draws = draws + order.by_suffix(drawn)
                hidden = longer.by_suffix(drawn[longer.histories])
            rates = own / np.maximum(draws[order.histories] - hidden, prior[order.histories])
            probabilities = rates / (order.by_history(rates) + rest / draws + _TINY)[order.histories]
        fitted.append(probabilities)
    return fitted
