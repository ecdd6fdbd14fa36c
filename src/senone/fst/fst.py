"""A weighted transducer as a few flat arrays, which kernels take as they are.

Weights are costs (negative natural logarithms). Label 0 is epsilon.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from senone.runtime.jit import helper, kernel, lean_helper

ARC = np.dtype([("ilabel", "<i4"), ("olabel", "<i4"), ("weight", "<f4"), ("target", "<i4")])

Edge = tuple[int, int, int, float, int]
"""An arc while a graph is being built: source, input label, output label, weight, target."""


class Fst(NamedTuple):
    start: int
    finals: np.ndarray
    """float32 [states]: the cost of ending in each state, infinite where a path can't."""
    offsets: np.ndarray
    """int64 [states + 1]: the arcs of state s are `arcs[offsets[s] : offsets[s + 1]]`."""
    arcs: np.ndarray
    """`ARC` records, as in OpenFst's files."""

    @property
    def num_states(self) -> int:
        return len(self.finals)

    @property
    def sources(self) -> np.ndarray:
        """The state that each arc leaves."""
        return np.repeat(np.arange(self.num_states, dtype=np.int32), np.diff(self.offsets))

    def with_arcs(self, **fields: np.ndarray) -> "Fst":
        """A copy with some fields of the arcs replaced."""
        arcs = self.arcs.copy()
        for name, values in fields.items():
            arcs[name] = values
        return self._replace(arcs=arcs)

    def sorted_by(self, label: str) -> "Fst":
        """A copy with each state's arcs in order of `ilabel` or `olabel`."""
        order = np.argsort(self.sources.astype(np.int64) << 32 | self.arcs[label], kind="stable")
        return self._replace(arcs=self.arcs.take(order))


def from_columns(start: int, finals: np.ndarray | Sequence[float], *columns: np.ndarray) -> Fst:
    """Build from the five columns of `Edge`s, in any order of arcs."""
    sources = columns[0].astype(np.int64)
    order = np.argsort(sources, kind="stable")
    arcs = np.empty(len(order), ARC)
    for name, column in zip(ARC.names or (), columns[1:], strict=True):
        arcs[name] = column[order]
    offsets = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=len(finals)))])
    return Fst(int(start), np.array(finals, np.float32), offsets, arcs)


def from_edges(start: int, finals: dict[int, float], edges: Sequence[Edge]) -> Fst:
    table = np.array(edges, np.float64).reshape(-1, 5)
    costs = np.full(int(max(start, *finals, table[:, [0, 4]].max(initial=0))) + 1, np.inf)
    costs[list(finals)] = list(finals.values())
    return from_columns(start, costs, *table.T)


def with_edges(fst: Fst, edges: Sequence[Edge] | np.ndarray) -> Fst:
    """A copy with more arcs, which may be of new states."""
    more = np.array(edges, np.float64).reshape(-1, 5)
    finals = np.append(fst.finals, np.full(max(0, int(more[:, [0, 4]].max(initial=0)) + 1 - fst.num_states), np.inf))
    old = [fst.sources, *(fst.arcs[name] for name in ARC.names or ())]
    return from_columns(fst.start, finals, *map(np.append, old, more.T))


def linear_acceptor(labels: Sequence[int] | np.ndarray) -> Fst:
    count = len(labels)
    arcs = np.zeros(count, ARC)
    arcs["ilabel"] = arcs["olabel"] = labels
    arcs["target"] = np.arange(1, count + 1)
    finals = np.full(count + 1, np.inf, np.float32)
    finals[-1] = 0
    return Fst(0, finals, np.minimum(np.arange(count + 2), count), arcs)


@helper
def edge(source: int, ilabel: int, olabel: int, weight: float, target: int) -> Edge:
    """An `Edge` in the one compact type that kernels collect in lists."""
    return np.int32(source), np.int32(ilabel), np.int32(olabel), np.float32(weight), np.int32(target)


@kernel
def assemble(start: int, finals: list[float], edges: list[Edge]) -> Fst:
    """`from_columns` for kernels."""
    costs = np.empty(len(finals), np.float32)
    offsets = np.zeros(len(finals) + 2, np.int64)
    for item in edges:
        offsets[item[0] + 2] += 1
    for state in range(len(finals)):
        costs[state] = finals[state]
        offsets[state + 2] += offsets[state + 1]
    arcs = np.empty(len(edges), ARC)
    for source, ilabel, olabel, weight, target in edges:
        arc = arcs[offsets[source + 1]]
        arc.ilabel, arc.olabel, arc.weight, arc.target = ilabel, olabel, weight, target
        offsets[source + 1] += 1
    return Fst(np.int64(start), costs, offsets[:-1], arcs)


@lean_helper
def first_arc(arcs: np.ndarray, begin: int, end: int, label: int, by_output: bool) -> int:
    """The first of some sorted arcs whose label is not below `label`."""
    while begin < end:
        middle = (begin + end) // 2
        if (arcs[middle].olabel if by_output else arcs[middle].ilabel) < label:
            begin = middle + 1
        else:
            end = middle
    return begin
