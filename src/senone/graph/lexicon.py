"""L: the transducer from phones to words."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from senone.fst.fst import Edge, Fst, from_edges
from senone.lang.lexicon import Pauses, Pronunciation
from senone.lang.symbols import BACKOFF, SymbolTable


def disambiguate(spellings: Sequence[tuple[str, ...]]) -> list[int]:
    """The n of the `#n` that each spelling needs to differ from its homophones and extensions, or 0."""
    counts = Counter(spellings)
    ordered = sorted(counts)
    prefixes = {short for short, long in pairwise(ordered) if long[: len(short)] == short}
    used: Counter[tuple[str, ...]] = Counter()
    markers = []
    for spelling in spellings:
        if counts[spelling] > 1 or spelling in prefixes:
            used[spelling] += 1
        markers.append(used[spelling])
    return markers


def lexicon_fst(
    entries: Sequence[Pronunciation],
    phones: SymbolTable,
    words: SymbolTable,
    silence: str,
    silence_prob: float,
    silence_marker: str | None = None,
) -> Fst:
    """Words in a loop, with optional silence before the first and after each.

    With `silence_marker`, L can be determinised with a grammar: that symbol follows optional silence, and the
    grammar's back-off symbol passes through.
    """
    start, between, pause, marked = range(4)
    exits = [(between, -math.log1p(-silence_prob))]
    edges: list[Edge] = []
    if silence_prob:
        exits.append((pause, -math.log(silence_prob)))
        edges.append((pause, phones.ids[silence], 0, 0, marked if silence_marker else between))
    if silence_marker:
        edges.append((marked, phones.ids[silence_marker], 0, 0, between))
        edges.append((between, phones.ids[BACKOFF], words.ids[BACKOFF], 0, between))
    edges += [(start, 0, 0, cost, target) for target, cost in exits]

    free = marked + 1 if silence_marker else marked
    for entry in entries:
        state, word, weight = between, words.ids[entry.word], -math.log(entry.probability)
        for phone in entry.phones[:-1]:
            edges.append((state, phones.ids[phone], word, weight, free))
            state, free, word, weight = free, free + 1, 0, 0.0
        edges += [(state, phones.ids[entry.phones[-1]], word, weight + cost, target) for target, cost in exits]
    return from_edges(start, {between: 0}, edges).sorted_by("olabel")


def lexicon_fst_with_pauses(
    entries: Sequence[Pronunciation],
    phones: SymbolTable,
    words: SymbolTable,
    silence: str,
    sentence: Pauses,
    silence_marker: str | None = None,
) -> Fst:
    """As `lexicon_fst`, where silence depends on the words around it. Here the marker stands for no silence."""
    start, paused, not_paused = range(3)
    no_silence = phones.ids[silence_marker] if silence_marker else 0
    edges: list[Edge] = []

    def leave(state: int, pauses: Pauses) -> None:
        edges.append((state, phones.ids[silence], 0, pause_cost(pauses.after), paused))
        edges.append((state, no_silence, 0, pause_cost(1 - pauses.after), not_paused))

    leave(start, sentence)
    if silence_marker:
        edges += [(state, phones.ids[BACKOFF], words.ids[BACKOFF], 0, state) for state in (paused, not_paused)]
    state = not_paused
    for entry in entries:
        pauses = entry.pauses or Pauses(0.5)
        first, *rest = entry.phones
        state += 1
        for source, factor in ((paused, pauses.if_paused), (not_paused, pauses.if_not_paused)):
            cost = pause_cost(factor) - math.log(entry.probability)
            edges.append((source, phones.ids[first], words.ids[entry.word], cost, state))
        for phone in rest:
            edges.append((state, phones.ids[phone], 0, 0, state + 1))
            state += 1
        leave(state, pauses)
    finals = {paused: pause_cost(sentence.if_paused), not_paused: pause_cost(sentence.if_not_paused)}
    return from_edges(start, finals, edges).sorted_by("olabel")


def pause_cost(probability: float) -> float:
    """Files round these to two places, so 0 only means rare."""
    return -math.log(max(probability, 0.005))
