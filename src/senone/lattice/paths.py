"""Paths through a lattice: the best, the next best, the closest to a reference, and the odds of each arc."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from senone.lattice.lattice import Lattice, Weights
from senone.runtime.jit import kernel


class Path(NamedTuple):
    alignment: np.ndarray
    """A transition id for each frame."""
    words: np.ndarray
    cost: float


def _path(lattice: Lattice, indices: np.ndarray, cost: float) -> Path:
    arcs = lattice.arcs[indices]
    parts = [
        lattice.transitions[begin:end] for begin, end in zip(arcs["begin"].tolist(), arcs["end"].tolist(), strict=True)
    ]
    return Path(np.concatenate([lattice.transitions[:0], *parts]), arcs["word"][arcs["word"] > 0], float(cost))


def best_arcs(lattice: Lattice, weights: Weights) -> tuple[np.ndarray, float]:
    """The indices of the best path's arcs, and its cost."""
    costs = lattice.costs(weights)
    ahead = lattice.backward(costs)
    return _descend(lattice.offsets, lattice.arcs, costs, ahead), ahead[0]


def best_path(lattice: Lattice, weights: Weights) -> Path:
    return _path(lattice, *best_arcs(lattice, weights))


@kernel
def _descend(offsets: np.ndarray, arcs: np.ndarray, costs: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    path, length, state = np.empty(len(ahead), np.int64), 0, 0
    while state < len(ahead) - 1:
        best = offsets[state]
        for index in range(best + 1, offsets[state + 1]):
            if costs[index] + ahead[arcs[index].target] < costs[best] + ahead[arcs[best].target]:
                best = index
        path[length], length, state = best, length + 1, arcs[best].target
    return path[:length]


def paths_in_order(lattice: Lattice, weights: Weights) -> Iterator[Path]:
    """All paths, the best first. In a determinised lattice, no two have the same words.

    Each is an earlier one up to some state, then another arc, then the best way on from there.
    """
    costs, arcs, offsets = lattice.costs(weights), lattice.arcs, lattice.offsets
    ahead = lattice.backward(costs)
    detours = costs + ahead[arcs["target"]] - ahead[arcs["source"]]
    order = count()
    queue = [] if lattice.is_empty else [(ahead[0], next(order), list[int](), 0, -1)]
    while queue:
        cost, _, earlier, length, turn = heapq.heappop(queue)
        path = [*earlier[:length], turn] if turn >= 0 else []
        while (state := arcs["target"][path[-1]] if path else 0) < lattice.num_states - 1:
            best, *others = (offsets[state] + np.argsort(detours[offsets[state] : offsets[state + 1]])).tolist()
            for other in others:
                heapq.heappush(queue, (cost + detours[other], next(order), path, len(path), other))
            path.append(best)
        yield _path(lattice, np.array(path), cost)


def oracle_errors(lattice: Lattice, reference: Sequence[int], spelling: np.ndarray | None = None) -> int:
    """The fewest errors of any path. `spelling` maps the lattice's words to the reference's, or to 0 for none."""
    if lattice.is_empty:
        return len(reference)
    words = np.ascontiguousarray(lattice.arcs["word"] if spelling is None else spelling[lattice.arcs["word"]], np.int32)
    return _edit_distance(lattice.offsets, lattice.arcs, words, np.array(reference, np.int32))


@kernel
def _edit_distance(offsets: np.ndarray, arcs: np.ndarray, words: np.ndarray, reference: np.ndarray) -> int:
    errors = np.full((len(offsets) - 1, len(reference) + 1), 1 << 30, np.int32)
    errors[0, 0] = 0
    for state in range(len(errors)):
        here = errors[state]
        for place in range(len(reference)):
            here[place + 1] = min(here[place + 1], here[place] + 1)
        for index in range(offsets[state], offsets[state + 1]):
            there, word = errors[arcs[index].target], words[index]
            for place in range(len(here)):
                there[place] = min(there[place], here[place] + (word != 0))
            for place in range(len(reference) if word else 0):
                there[place + 1] = min(there[place + 1], here[place] + (word != reference[place]))
    return errors[-1, -1]


def depth(lattice: Lattice) -> tuple[int, int]:
    """The frames on all arcs, and on one path. Their ratio is how many arcs cross the average frame."""
    return int(lattice.lengths.sum()), int(lattice.times()[-1])


def posteriors(lattice: Lattice, weights: Weights) -> np.ndarray:
    """The probability that the true path takes each arc."""
    costs, arcs = lattice.costs(weights), lattice.arcs
    behind, ahead = lattice.forward(costs, summed=True), lattice.backward(costs, summed=True)
    return np.exp(ahead[0] - behind[arcs["source"]] - costs - ahead[arcs["target"]])
