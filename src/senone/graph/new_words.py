"""L and G with more words, which are as likely after any history as the back-off to the empty one lets them be."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Edge, Fst, with_edges

NO_BACKOFF = "the graph allows only set sentences, and words can join only a language model that backs off"

_PAUSE_COST = math.log(2)


class Spelling(NamedTuple):
    label: int
    phones: list[int]
    cost: float


def word_edges(
    words: Sequence[Spelling], pause: int, roots: Sequence[int], free: int
) -> tuple[list[Edge], dict[int, int]]:
    """From each root through a word and maybe a pause, and by last phone, where they end. States begin at `free`."""
    lasts = dict.fromkeys(word.phones[-1] for word in words)
    said = {phone: state for state, phone in enumerate(lasts, free)}
    ends = {phone: state for state, phone in enumerate(lasts | {pause: None}, free + len(said))}
    edges: list[Edge] = [(state, 0, 0, _PAUSE_COST, ends[phone]) for phone, state in said.items()]
    edges += [(state, pause, 0, _PAUSE_COST, ends[pause]) for state in said.values()]
    free += len(said) + len(ends)
    for label, phones, cost in words:
        first, *rest = phones
        states = [*range(free, free + len(rest)), said[phones[-1]]]
        free += len(rest)
        edges += [(root, first, label, cost, states[0]) for root in roots]
        edges += [(states[n], phone, 0, 0, states[n + 1]) for n, phone in enumerate(rest)]
    return edges, ends


def lexicon_with(lexicon: Fst, words: Sequence[Spelling], pause: int) -> Fst:
    """L's final states are those between words."""
    between = np.flatnonzero(lexicon.finals < np.inf).tolist()
    edges, ends = word_edges(words, pause, between, lexicon.num_states)
    edges += [(end, 0, 0, 0, state) for end in ends.values() for state in between]
    return with_edges(lexicon, edges).sorted_by("olabel")


def grammar_with(grammar: Fst, labels: Sequence[int], cost: float) -> Fst:
    """The empty history is the one state with words that does not back off."""
    is_word, sources = grammar.arcs["olabel"] > 0, grammar.sources
    roots = np.setdiff1d(sources[is_word], sources[~is_word]).tolist()
    if len(roots) != 1 or roots[0] not in grammar.arcs["target"]:
        raise SenoneError(NO_BACKOFF)
    return with_edges(grammar, [(roots[0], label, label, cost, roots[0]) for label in labels]).sorted_by("ilabel")
