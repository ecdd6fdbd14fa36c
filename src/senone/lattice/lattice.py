"""A lattice: the paths that came close to the best, as an acyclic graph in flat arrays.

An arc has a word (or 0), a graph cost, an unscaled acoustic cost and any number of transition ids, one for each frame.
States are in topological order. Paths run from the first to the last, and arcs into the last have no word: they are
what other toolkits call final weights.
"""

from typing import NamedTuple

import numpy as np

from senone.runtime.jit import helper, kernel, lean_helper

FINAL = -1
"""The last state, while a lattice is being built."""
ARC = np.dtype(
    [(name, "<i4") for name in ("source", "target", "word")]
    + [(name, "<f4") for name in ("graph", "acoustic")]
    + [(name, "<i4") for name in ("begin", "end")],
    align=True,
)
Row = tuple[int, int, int, float, float, int, int]


class Weights(NamedTuple):
    """How a path's cost is made up: its graph cost, its acoustic cost at a scale, and a penalty for each word."""

    acoustic_scale: float = 1.0
    insertion_penalty: float = 0.0


class Lattice(NamedTuple):
    offsets: np.ndarray
    """The arcs of state s are `arcs[offsets[s] : offsets[s + 1]]`."""
    arcs: np.ndarray
    transitions: np.ndarray
    """An arc's transition ids are `transitions[begin:end]`."""

    @classmethod
    def of(cls, arcs: np.ndarray, transitions: np.ndarray, start: int = 0) -> "Lattice":
        """From arcs in any order. Those that lie on no path go, and so does any that would close a cycle."""
        last = max(start, int(arcs["source"].max(initial=0)), int(arcs["target"].max(initial=0))) + 1
        return cls(*_arrange(arcs, start, last), transitions)

    @property
    def is_empty(self) -> bool:
        return not len(self.arcs)

    @property
    def num_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """Each arc's number of frames."""
        return self.arcs["end"] - self.arcs["begin"]

    @property
    def first_ids(self) -> np.ndarray:
        """Each arc's first transition id, or 0."""
        return np.append(self.transitions, 0)[np.where(self.lengths > 0, self.arcs["begin"], -1)]

    def with_arcs(self, **fields: np.ndarray | float) -> "Lattice":
        """A copy with some fields of the arcs replaced."""
        arcs = self.arcs.copy()
        for name, values in fields.items():
            arcs[name] = values
        return self._replace(arcs=arcs)

    def scaled(self, graph: float = 1, acoustic: float = 1) -> "Lattice":
        return self.with_arcs(graph=self.arcs["graph"] * graph, acoustic=self.arcs["acoustic"] * acoustic)

    def costs(self, weights: Weights) -> np.ndarray:
        arcs = self.arcs
        acoustic = weights.acoustic_scale * arcs["acoustic"].astype(float)
        return arcs["graph"] + acoustic + weights.insertion_penalty * (arcs["word"] > 0)

    def forward(self, costs: np.ndarray, summed: bool = False) -> np.ndarray:
        """The cost from the start to each state: of the best path, or of all together."""
        return _sweep(self.arcs, costs, self.num_states, False, summed)

    def backward(self, costs: np.ndarray, summed: bool = False) -> np.ndarray:
        return _sweep(self.arcs, costs, self.num_states, True, summed)

    def times(self) -> np.ndarray:
        """The number of frames before each state."""
        return self.forward(self.lengths.astype(float)).astype(np.int64)

    def frames(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each transition id on each arc: the arc, the frame and the id."""
        lengths = self.lengths
        arc = np.repeat(np.arange(len(lengths)), lengths)
        place = np.arange(len(arc)) - (np.cumsum(lengths) - lengths)[arc]
        return arc, self.times()[self.arcs["source"]][arc] + place, self.transitions[self.arcs["begin"][arc] + place]

    def tidied(self) -> "Lattice":
        """Without the transition ids of arcs that have gone, to save memory."""
        ends = np.cumsum(self.lengths)
        return self.with_arcs(begin=ends - self.lengths, end=ends)._replace(transitions=self.frames()[2])

    def pruned(self, beam: float, weights: Weights) -> "Lattice":
        """Without the arcs that lie on no path within `beam` of the best."""
        if self.is_empty:
            return self
        costs, arcs = self.costs(weights), self.arcs
        forward, backward = self.forward(costs), self.backward(costs)
        kept = forward[arcs["source"]] + costs + backward[arcs["target"]] <= backward[0] + beam + 1e-6
        if kept.all():
            return self
        arcs = arcs.compress(kept)
        arcs["target"][arcs["target"] == self.num_states - 1] = FINAL
        return Lattice.of(arcs, self.transitions)


@helper
def row(source: int, target: int, word: int, graph: float, acoustic: float, begin: int, end: int) -> Row:
    """An arc in the one type that kernels collect in lists."""
    states = np.int32(source), np.int32(target), np.int32(word)
    return states[0], states[1], states[2], np.float32(graph), np.float32(acoustic), np.int32(begin), np.int32(end)


@helper
def as_arcs(rows: list[Row]) -> np.ndarray:
    arcs = np.empty(len(rows), ARC)
    for index in range(len(rows)):
        arc = arcs[index]
        arc.source, arc.target, arc.word, arc.graph, arc.acoustic, arc.begin, arc.end = rows[index]
    return arcs


@kernel
def with_room(pool: np.ndarray, size: int) -> np.ndarray:
    """An int32 `pool`, or a longer copy if it has fewer than `size` places."""
    if size <= len(pool):
        return pool
    larger = np.empty(2 * size, np.int32)
    for index in range(len(pool)):
        larger[index] = pool[index]
    return larger


@lean_helper
def append(pool: np.ndarray, size: int, values: np.ndarray) -> int:
    """Put `values` after the first `size` places of `pool`, which has room, and return the new size."""
    for index in range(len(values)):
        pool[size + index] = values[index]
    return size + len(values)


@kernel
def _arrange(arcs: np.ndarray, start: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """A depth-first walk finishes each state after all that it leads to, so the reverse order is topological."""
    first, following = np.full(last + 1, -1, np.int32), np.empty(len(arcs), np.int32)
    for index in range(len(arcs) - 1, -1, -1):
        first[arcs[index].source], following[index] = index, first[arcs[index].source]
    unseen, useless = -2, -1
    rank, cursor = np.full(last + 1, unseen, np.int32), np.empty(last + 1, np.int32)
    stack, kept, bounds = np.empty(last + 1, np.int32), np.empty(len(arcs), np.int32), np.zeros(last + 2, np.int64)
    rank[last], rank[start], stack[0], cursor[0], depth, finished = 0, useless, start, first[start], 0, 1
    while depth >= 0:
        index = cursor[depth]
        if index >= 0:
            cursor[depth], target = following[index], arcs[index].target
            if rank[target] == unseen:
                depth += 1
                rank[target], stack[depth], cursor[depth] = useless, target, first[target]
            continue
        state, count, depth = stack[depth], bounds[finished], depth - 1
        index = first[state]
        while index >= 0:
            if rank[arcs[index].target] >= 0 and arcs[index].graph + arcs[index].acoustic < np.inf:
                kept[count], count = index, count + 1
            index = following[index]
        if count > bounds[finished]:
            rank[state], bounds[finished + 1], finished = finished, count, finished + 1
    finished = finished if rank[start] >= 0 else 1
    offsets, out = np.zeros(finished + 1, np.int64), np.empty(bounds[finished], ARC)
    for state in range(finished):
        place = offsets[state]
        for index in kept[bounds[finished - 1 - state] : bounds[finished - state]]:
            out[place] = arcs[index]
            out[place].source, out[place].target = state, finished - 1 - rank[arcs[index].target]
            place += 1
        offsets[state + 1] = place
    return offsets, out


@kernel
def _sweep(arcs: np.ndarray, costs: np.ndarray, num_states: int, backwards: bool, summed: bool) -> np.ndarray:
    totals = np.full(num_states, np.inf)
    totals[-1 if backwards else 0] = 0
    for step in range(len(arcs)):
        index = len(arcs) - 1 - step if backwards else step
        origin, state = (
            (arcs[index].target, arcs[index].source) if backwards else (arcs[index].source, arcs[index].target)
        )
        old, new = totals[state], totals[origin] + costs[index]
        totals[state] = min(old, new) - (np.log1p(np.exp(-abs(old - new))) if summed else 0.0)
    return totals
