"""G: an acceptor of words, from a back-off n-gram model (with `#0` on its back-off arcs) or from phrases."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from senone.fst.fst import Edge, Fst, from_columns, from_edges
from senone.lang.arpa import END, START
from senone.lang.const_arpa import write_const_arpa
from senone.lang.lm_words import match_words
from senone.lang.ngram import NgramModel
from senone.lang.symbols import BACKOFF, SENTENCE_END, SENTENCE_START
from senone.lang.vocabulary import Vocabulary

_COST = -math.log(10)
_START, _END, _ABSENT = -1, -2, 0


def word_labels(model: NgramModel, vocabulary: Vocabulary) -> np.ndarray:
    """The label of each of the model's words. Those that the lexicon lacks are counted in a warning."""
    labels = match_words(model, vocabulary, "lexicon").clip(_ABSENT)
    labels[[START, END]] = _START, _END
    return labels


def grammar_fst(full: NgramModel, vocabulary: Vocabulary, with_unknown: bool = True) -> Fst:
    """Each history that has continuations is a state. State 0 is the empty history."""
    labels = word_labels(full, vocabulary)
    if not with_unknown:
        labels[labels == vocabulary.unknown] = _ABSENT
    model = full.within(full.vocabulary, np.where(labels == _ABSENT, -1, np.arange(len(labels))))

    # state_of[n][i] is the state of the i-th n-gram as a history, or -1.
    histories = [model.histories(n) for n in range(len(model.orders))]
    state_of, num_states = [np.zeros(1, np.int64)], 1
    for ngrams, continued in zip(model.orders, map(np.unique, histories[1:]), strict=False):
        state_of.append(np.full(len(ngrams.words), -1))
        state_of[-1][continued] = num_states + np.arange(len(continued))
        num_states += len(continued)

    def land(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The state of the longest history that ends each row, and the cost of backing off to it."""
        states, costs = np.zeros(len(words), np.int64), np.zeros(len(words))
        for n in range(min(words.shape[1], len(state_of) - 1), 0, -1):
            waiting = np.flatnonzero(states == 0)
            found = model.find(words[waiting, -n:])
            rows, found = waiting[found >= 0], found[found >= 0]
            states[rows] = state_of[n][found].clip(0)
            costs[rows] += _COST * model.orders[n - 1].backoffs[found] * (states[rows] == 0)
        return states, costs

    finals, columns = np.full(num_states, np.inf), []
    for n, ngrams in enumerate(model.orders):
        sources, last = state_of[n][histories[n]], labels[ngrams.words[:, -1]]
        finals[sources[last == _END]] = _COST * ngrams.log_probs[last == _END]
        spoken = last > 0
        targets, costs = land(ngrams.words[spoken])
        columns.append((sources[spoken], last[spoken], last[spoken], costs + _COST * ngrams.log_probs[spoken], targets))
        if n + 1 < len(state_of):
            is_state = state_of[n + 1] >= 0
            targets, costs = land(ngrams.words[is_state, 1:])
            symbols = np.full(len(costs), vocabulary.words.ids[BACKOFF])
            weights = costs + _COST * ngrams.backoffs[is_state]
            columns.append((state_of[n + 1][is_state], symbols, 0 * symbols, weights, targets))
    (start,), (start_cost,) = land(np.flatnonzero(labels == _START)[None])
    merged = map(np.concatenate, zip(*columns, strict=True))
    return from_columns(start, finals + start_cost, *merged).sorted_by("ilabel")


def phrase_tree(listed: Iterable[tuple[int, ...]]) -> Fst:
    """Each distinct phrase is as likely as any other."""
    phrases = dict.fromkeys(listed)
    counts = Counter(phrase[:length] for phrase in phrases for length in range(len(phrase) + 1))
    states = {prefix: state for state, prefix in enumerate(counts)}
    edges: list[Edge] = [
        (states[prefix[:-1]], prefix[-1], prefix[-1], math.log(counts[prefix[:-1]] / count), states[prefix])
        for prefix, count in counts.items()
        if prefix
    ]
    return from_edges(0, {states[phrase]: math.log(counts[phrase]) for phrase in phrases}, edges).sorted_by("ilabel")


def write_rescoring_model(path: Path, model: NgramModel, vocabulary: Vocabulary) -> None:
    """`model` as a G.carpa, in the numbers of `vocabulary`."""
    ids = vocabulary.words.ids
    start, end = (ids.get(word, max(ids.values()) + n) for n, word in enumerate((SENTENCE_START, SENTENCE_END), 1))
    write_const_arpa(path, model, word_labels(model, vocabulary), start, end, vocabulary.unknown)
