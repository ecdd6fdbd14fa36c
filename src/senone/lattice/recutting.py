"""The same paths, cut into arcs that are whole words or whole phones.

Graphs and determinisation move words away from their frames. So a new state is an old one together with the
transition ids and the words that have been passed, but not yet put on an arc.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from senone.errors import UtteranceError
from senone.fst.pairs import number_of, numbering
from senone.hmm.transitions import TransitionModel
from senone.lattice.lattice import FINAL, Lattice, append, as_arcs, row, with_room
from senone.runtime.jit import helper, kernel

_WORD, _OTHER = 1, 2  # what a transition id can begin
_MOST_GROWTH = 200


def by_words(lattice: Lattice, model: TransitionModel, positions: Mapping[int, str]) -> Lattice:
    """Each arc is a word with its own frames, or a silence with no word. `positions` are the phones' in words."""
    return _recut(lattice, _what_ids_begin(model, tuple(positions.items())))


@lru_cache(maxsize=1)
def _what_ids_begin(model: TransitionModel, positions: tuple[tuple[int, str], ...]) -> np.ndarray:
    first = np.isin(model.phone, [phone for phone, place in positions if place in ("begin", "singleton")])
    later = np.isin(model.phone, [phone for phone, place in positions if place in ("internal", "end")])
    return (model.starts_phone * np.where(first, _WORD, np.where(later, 0, _OTHER))).astype(np.int8)


def by_phones(lattice: Lattice, model: TransitionModel) -> Lattice:
    """Each arc is a phone, which stands in place of the words."""
    cut = _recut(lattice.with_arcs(word=0), model.starts_phone * _OTHER)
    return cut.with_arcs(word=model.phone[cut.first_ids])


def _recut(lattice: Lattice, begins: np.ndarray) -> Lattice:
    if lattice.is_empty:
        return lattice
    if lattice.transitions.max(initial=0) >= len(begins):
        raise UtteranceError("its lattice has transition ids that the model lacks")
    patience = _MOST_GROWTH * (len(lattice.arcs) + int(lattice.lengths.sum()))
    arcs, transitions, finished = _walk(lattice, begins.astype(np.int8, copy=False), patience)
    if not finished:
        raise UtteranceError("its lattice can't be aligned: it is not determinised, or is from another model")
    return Lattice.of(arcs, transitions)


@helper
def _hash(key: int, values: np.ndarray) -> int:
    for value in values:
        key = key * 1_000_003 + value
    return key * 1_000_003 + len(values)


@kernel
def _walk(lattice: Lattice, begins: np.ndarray, patience: int) -> tuple[np.ndarray, np.ndarray, bool]:
    offsets, arcs, transitions = lattice
    last = len(offsets) - 2
    states, held = numbering(0, 0), [(0, 0, 0)]  # where in `pool` each state's ids begin, and its words begin and end
    pool, strings, pooled, written = np.empty(1 << 12, np.int32), np.empty(1 << 12, np.int32), 0, 0
    ids, words = np.empty(1 << 12, np.int32), np.empty(len(offsets), np.int32)
    rows, source = [row(0, 0, 0, 0, 0, 0, 0)][:0], 0
    while source < len(held) and patience > 0:
        begin, middle, end = held[source]
        stack = [(-1, 0.0, 0.0, append(ids, 0, pool[begin:middle]), append(words, 0, pool[middle:end]))]
        while len(stack) and patience > 0:
            index, graph, acoustic, num_ids, num_words = stack.pop()
            here, patience = states[0][source][0], patience - 1
            if index >= 0:
                arc = arcs[index]
                here, graph, acoustic = arc.target + 0, graph + arc.graph, acoustic + arc.acoustic
                ids = with_room(ids, num_ids + arc.end - arc.begin)
                num_ids, words[num_words] = append(ids, num_ids, transitions[arc.begin : arc.end]), arc.word
                num_words += arc.word != 0
            cut = min(1, num_ids)
            while cut < num_ids and not begins[ids[cut]]:
                cut += 1
            wants_word = not num_ids or begins[ids[0]] == _WORD
            if here == last and not num_ids + num_words:
                rows.append(row(source, FINAL, 0, graph, acoustic, 0, 0))
            elif here == last or (cut < num_ids and (num_words or not wants_word)):
                taken = 1 if wants_word and num_words else 0
                target = number_of(states, here, _hash(_hash(1, ids[cut:num_ids]), words[taken:num_words]))
                if target == len(held):
                    pool = with_room(pool, pooled + num_ids + num_words)
                    split = append(pool, pooled, ids[cut:num_ids])
                    held.append((pooled, split, append(pool, split, words[taken:num_words])))
                    pooled = held[-1][2]
                strings = with_room(strings, written + cut)
                rows.append(row(source, target, words[0] * taken, graph, acoustic, written, written + cut))
                written = append(strings, written, ids[:cut])
            else:
                for index in range(offsets[here], offsets[here + 1]):
                    stack.append((index, graph, acoustic, num_ids, num_words))
        source += 1
    return as_arcs(rows), strings[:written].copy(), patience > 0
