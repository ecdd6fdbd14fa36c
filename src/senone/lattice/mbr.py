"""Minimum-Bayes-risk decoding and word confidences (Xu, Povey, Mangu and Zhu, 2011).

A hypothesis, with a gap before and after each word, is aligned to all paths of the lattice at once, by an edit
distance that is averaged wherever paths meet. That gives the probability of each word in each of its places. Taking
the likeliest in each place lowers the expected number of errors, and is repeated until nothing changes.
"""

from typing import NamedTuple

import numpy as np

from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import best_arcs
from senone.runtime.jit import kernel, lean_helper

_MATCH, _INSERT, _DELETE = range(3)
_INSERTION = 1 + 1e-5  # so that, in a tie, a word goes into a gap, where it is counted
_MOST_ROUNDS = 20


class Consensus(NamedTuple):
    words: np.ndarray
    confidences: np.ndarray
    arcs: np.ndarray
    """For each word, the arc that gave it most of its probability."""


def consensus(lattice: Lattice, weights: Weights, improve: bool) -> Consensus:
    """The best path's words or, with `improve`, those with the fewest expected errors."""
    arcs, costs = lattice.arcs, lattice.costs(weights)
    behind = lattice.forward(costs, summed=True)
    shares = np.exp(behind[arcs["target"]] - behind[arcs["source"]] - costs)
    vocabulary = np.array(sorted({0, *arcs["word"].tolist()}))
    labels = vocabulary.searchsorted(arcs["word"])
    chosen = labels[best_arcs(lattice, weights)[0]]
    for remaining in range(_MOST_ROUNDS * improve, -1, -1):
        places = np.zeros(2 * np.count_nonzero(chosen) + 1, np.int64)
        places[1::2] = chosen[chosen > 0]
        odds, strongest = _align(arcs, lattice.num_states, labels, len(vocabulary), shares, places)
        own = odds[np.arange(len(places)), places]
        chosen = np.where(odds.max(axis=1) > own + 1e-6, odds.argmax(axis=1), places)
        if not remaining or (chosen == places).all():
            break
    return Consensus(vocabulary[places[1::2]], own[1::2].clip(max=1), strongest[1::2])


@lean_helper
def _along(before: np.ndarray, label: int, places: np.ndarray, after: np.ndarray, moves: np.ndarray) -> None:
    """The distances to each beginning of the hypothesis after an arc, from those before it."""
    insertion = _INSERTION if label else 0.0
    after[0], moves[0] = before[0] + insertion, _INSERT
    for q in range(1, len(before)):
        after[q], moves[q] = before[q - 1] + (label != places[q - 1]), _MATCH
        if before[q] + insertion < after[q]:
            after[q], moves[q] = before[q] + insertion, _INSERT
        if after[q - 1] + (places[q - 1] != 0) < after[q]:
            after[q], moves[q] = after[q - 1] + (places[q - 1] != 0), _DELETE


@kernel
def _align(
    arcs: np.ndarray, num_states: int, labels: np.ndarray, num_labels: int, shares: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's probability in each place, and the arc that gives most to the place's own."""
    size = len(places) + 1
    distances, flow = np.zeros((num_states, size)), np.zeros((num_states, size), np.float32)
    after, moves = np.empty(size), np.empty(size, np.int8)
    for q in range(1, size):
        distances[0, q] = distances[0, q - 1] + (places[q - 1] != 0)
    for index in range(len(arcs)):
        _along(distances[arcs[index].source], labels[index], places, after, moves)
        for q in range(size):
            distances[arcs[index].target, q] += shares[index] * after[q]

    odds, strongest, most = np.zeros((size - 1, num_labels)), np.zeros(size - 1, np.int64), np.zeros(size - 1)
    flow[-1, -1] = 1
    for index in range(len(arcs) - 1, -1, -1):
        source, target, label, deleted = arcs[index].source, arcs[index].target, labels[index], 0.0
        _along(distances[source], label, places, after, moves)
        for q in range(size - 1, -1, -1):
            mass, deleted = shares[index] * flow[target, q] + deleted, 0.0
            if moves[q] == _INSERT:
                flow[source, q] += mass
            elif moves[q] == _DELETE:
                odds[q - 1, 0] += mass
                deleted = mass
            else:
                flow[source, q - 1] += mass
                odds[q - 1, label] += mass
                if label == places[q - 1] and mass > most[q - 1]:
                    strongest[q - 1], most[q - 1] = index, mass
    deleted = 0.0
    for q in range(size - 1, 0, -1):
        deleted += flow[0, q]
        odds[q - 1, 0] += deleted
    return odds, strongest
