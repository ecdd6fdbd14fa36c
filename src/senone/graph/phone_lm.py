"""The phone language model of LF-MMI.

It is unsmoothed and has no back-off arcs, which keeps the denominator graph small: a phone can only follow a
history that it was seen after.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from senone.fst.fst import Fst, from_columns
from senone.hmm.topology import PHONE_BITS
from senone.options import Options

_SEQUENCES_AT_ONCE = 2048


class PhoneLmOptions(Options):
    ngram_order: int = Field(4, ge=2, le=4)
    no_prune_ngram_order: int = Field(3, ge=1, le=4)
    """Every history of this order is a state."""
    num_extra_lm_states: int = Field(2000, ge=0)
    """How many longer histories are states too: those that add most likelihood."""

    @model_validator(mode="after")
    def _check_orders(self) -> Self:
        if self.no_prune_ngram_order > self.ngram_order:
            raise ValueError("--no-prune-ngram-order can't exceed --ngram-order")
        return self


def _counted(sequences: Iterable[np.ndarray], longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The packed n-grams and their counts. Only some of the sequences are held at a time."""
    # Zeros between sequences are the next one's history, and the first of them is the "phone" that ends the last.
    gap, remaining = np.zeros(longest, np.int64), iter(sequences)
    ngrams, counts = np.empty(0, np.int64), np.empty(0, np.int64)
    while some := list(islice(remaining, _SEQUENCES_AT_ONCE)):
        stream = np.concatenate([gap, *(part for sequence in some for part in (sequence, gap))])
        places = np.flatnonzero((stream > 0) | (np.roll(stream, 1) > 0))
        packed = sum(stream[places - back] << PHONE_BITS * back for back in range(longest + 1))
        ngrams, which = np.unique(np.append(ngrams, packed), return_inverse=True)
        counts = np.bincount(which, np.append(counts, np.ones(len(places)))).astype(np.int64)
    return ngrams, counts


def phone_lm(sequences: Iterable[np.ndarray], options: PhoneLmOptions) -> Fst:
    longest = options.ngram_order - 1
    ngrams, counts = _counted(sequences, longest)
    phones, histories = _last(ngrams, 1), ngrams >> PHONE_BITS

    shortest, budget = options.no_prune_ngram_order - 1, options.num_extra_lm_states
    extended: list[np.ndarray] = []

    def state_of(history: np.ndarray) -> np.ndarray:
        """The longest kept end of each history, with its length in the top bits."""
        keys = _last(history, shortest)
        for length, kept in enumerate(extended, shortest + 1):
            longer = _last(history, length) | length << 60
            keys = np.where(np.isin(longer, kept), longer, keys)
        return keys

    for length in range(shortest + 1, longest + 1):
        longer = _last(histories, length) | length << 60
        candidates, gains = _gains(state_of(histories), longer, phones, counts)
        if extended:  # a state can only be entered if the history before its last phone is known
            known = _last(candidates >> PHONE_BITS, length - 1) | length - 1 << 60
            gains *= np.isin(known, extended[-1])
        best = np.argsort(-gains, kind="stable")[: budget // (longest + 1 - length)]
        extended.append(candidates[best[gains[best] > 1e-6]])
        budget -= len(extended[-1])

    states, sources = np.unique(state_of(histories), return_inverse=True)
    _, first, arc_of = np.unique(sources << PHONE_BITS | phones, return_index=True, return_inverse=True)
    costs = -np.log(np.bincount(arc_of, counts) / np.bincount(sources, counts)[sources[first]])
    sources, phones, targets = sources[first], phones[first], np.searchsorted(states, state_of(ngrams[first]))
    finals, goes_on = np.full(len(states), np.inf), phones > 0
    finals[sources[~goes_on]] = costs[~goes_on]
    start = int(np.searchsorted(states, state_of(np.zeros(1, np.int64)))[0])
    return from_columns(start, finals, *(column[goes_on] for column in (sources, phones, phones, costs, targets)))


def _last(packed: np.ndarray, count: int) -> np.ndarray:
    return packed & ((1 << PHONE_BITS * count) - 1)


def _gains(
    parents: np.ndarray, children: np.ndarray, phones: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct child history, and how much likelier its phones are under it than under its parent."""

    def log_probs(states: np.ndarray) -> np.ndarray:
        state = np.unique(states, return_inverse=True)[1]
        pair = np.unique(state << PHONE_BITS | phones, return_inverse=True)[1]
        return np.log(np.bincount(pair, counts)[pair] / np.bincount(state, counts)[state])

    distinct, child = np.unique(children, return_inverse=True)
    return distinct, np.bincount(child, counts * (log_probs(children) - log_probs(parents)))
