"""OpenFst's n-gram type: a back-off model whose arcs' targets are not stored, but follow from a tree of histories.

The root of the tree is the empty history, and a child is its parent's history with one older word. So a state backs
off to its parent. States are numbered level by level, and the tree's shape is stored as the number of children of
each, in unary (a "level-order unary degree sequence"). So is each state's number of words.
"""

import numpy as np

from senone.fst.fst import ARC, Fst
from senone.io.kaldi import Reader
from senone.runtime.bisection import index_of
from senone.runtime.jit import lean_kernel

_START = 1
_DAMAGED = "the n-gram FST is damaged"
_LONGEST_HISTORY = 64


def parse_ngrams(reader: Reader) -> Fst:
    """What follows the header. Back-off arcs have the label 0, and come first."""
    num_states, num_words, num_finals = reader.unpack("qqq")
    reader.check(num_states > _START and min(num_words, num_finals) >= 0, _DAMAGED)
    shape, word_counts, is_final = (
        np.unpackbits(reader.view("u1", -(-count // 64) * 8), count=count, bitorder="little")
        for count in (2 * num_states + 1, num_words + num_states + 1, num_states)
    )
    oldest_words, words = (reader.view("<i4", count).copy() for count in (num_states + 1, num_words))
    backoffs, endings, costs = (reader.view("<f4", count) for count in (num_states + 1, num_finals, num_words + 1))

    children, first_words = (_ones_before_zeros(bits) for bits in (shape, word_counts))
    reader.check(len(children) == len(first_words) == num_states + 1, _DAMAGED)
    reader.check(
        (children[0], children[-1], first_words[0], first_words[-1]) == (1, num_states, 0, num_words), _DAMAGED
    )
    parents = np.append(0, np.repeat(np.arange(num_states), np.diff(children)))
    reader.check((parents < np.arange(num_states))[1:].all() and is_final.sum() == num_finals, _DAMAGED)

    finals = np.full(num_states, np.inf, np.float32)
    offsets = first_words + np.arange(-1, num_states).clip(0)
    finals[is_final > 0] = endings
    arcs, is_word = np.zeros(offsets[-1], ARC), np.ones(offsets[-1], bool)
    is_word[offsets[1:-1]] = False
    arcs["ilabel"][is_word], arcs["weight"][is_word] = words, costs[:-1]
    arcs["olabel"], arcs["weight"][~is_word] = arcs["ilabel"], backoffs[1:-1]
    fst = Fst(_START, finals, offsets, arcs)
    reader.check(_find_targets(fst, parents, children, oldest_words, np.empty(_LONGEST_HISTORY, np.int32)), _DAMAGED)
    return fst


def _ones_before_zeros(bits: np.ndarray) -> np.ndarray:
    zeros = np.flatnonzero(bits == 0)
    return zeros - np.arange(len(zeros))


@lean_kernel
def _find_targets(
    fst: Fst, parents: np.ndarray, children: np.ndarray, oldest_words: np.ndarray, history: np.ndarray
) -> bool:
    """A word leads to the longest history in the tree that the words so far end with."""
    for state in range(len(parents)):
        length, node = 0, state
        while node:
            if length + 1 == len(history):
                return False
            history[length] = oldest_words[node]
            length += 1
            node = parents[node]
        for arc in fst.arcs[fst.offsets[state] : fst.offsets[state + 1]]:
            if not arc.ilabel:
                arc.target = parents[state]
                continue
            history[length], arc.target = arc.ilabel, 0
            for age in range(length, -1, -1):
                node = index_of(oldest_words, children[arc.target], children[arc.target + 1], history[age])
                if node <= 0:
                    break
                arc.target = node
    return True
