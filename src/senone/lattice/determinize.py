"""Pruned determinisation: one path for each sequence of words, with that sequence's best costs and alignment.

A new state is a set of the old lattice's labelled arcs: all that could come next after some words. Each *element* of
it carries the costs and the transition ids on the way to its arc that the elements don't share. Arcs are made in order
of the best path through them (Povey et al., 2012), so stopping early, at the beam or for memory, loses only the worst.
"""

from heapq import heappop, heappush

import numpy as np

from senone.fst.pairs import Numbering, number_of, numbering
from senone.lattice.lattice import FINAL, Lattice, Weights, append, as_arcs, row, with_room
from senone.runtime.jit import helper, kernel

MOST_BYTES = 50_000_000

_SAME_COST = 2.0**-10
_ELEMENT_BYTES, _ARC_BYTES = 48, 56
_WORD_BITS = 32
_STORED_SCALE = 0.1
_REACHED = np.dtype(
    [(name, "<f8") for name in ("graph", "acoustic")]
    + [(name, "<i4") for name in ("round", "arc", "element", "length")],
    align=True,
)
_Element = tuple[int, float, float, int, int, int]
"""The arc, the graph and acoustic costs before it, the range of the transition ids before it, and the new state."""


def determinize(
    lattice: Lattice,
    scale: float = 1,
    beam: float = np.inf,
    most_bytes: int = MOST_BYTES,
    marks: np.ndarray | None = None,
) -> Lattice:
    """Keeps every word sequence within `beam` of the best, unless the work would take more than `most_bytes`.

    `scale` is that of the acoustic costs. `marks`, one for each arc, tell paths apart as words do. They
    are how alternative phones are kept.
    """
    if lattice.is_empty:
        return lattice
    arcs = lattice.arcs
    labels = arcs["word"].astype(np.int64) if marks is None else marks.astype(np.int64) << _WORD_BITS | arcs["word"]
    labels[arcs["target"] == lattice.num_states - 1] = FINAL
    costs = lattice.costs(Weights(scale))
    ahead = lattice.backward(costs)
    through = costs + ahead[arcs["target"]]
    return Lattice.of(*_determinize(lattice, labels, through, float(scale), ahead[0], float(beam), most_bytes))


def if_needed(lattice: Lattice) -> Lattice:
    """A stored lattice, determinised if it still has an arc for each frame."""
    has_few_words = 2 * np.count_nonzero(lattice.arcs["word"]) < len(lattice.arcs)
    frame_by_frame = has_few_words and lattice.lengths.max(initial=0) == 1
    return determinize(lattice, _STORED_SCALE) if frame_by_frame else lattice


@helper
def _offer(
    lattice: Lattice, reached: np.ndarray, queue: list, scale: float, way: tuple[int, int, float, float, int, int]
) -> None:
    """Go along an arc, unless its target has been reached at a lower cost in this round."""
    number, index, graph, acoustic, length, element = way
    arc = lattice.arcs[index]
    state, graph, acoustic = reached[arc.target], graph + arc.graph, acoustic + arc.acoustic
    if state.round != number:
        heappush(queue, (0.0, np.int64(arc.target)))
    elif state.graph + scale * state.acoustic <= graph + scale * acoustic:
        return
    state.round, state.arc, state.element, state.graph, state.acoustic = number, index, element, graph, acoustic
    state.length = length + arc.end - arc.begin


@helper
def _spell_out(
    lattice: Lattice, reached: np.ndarray, elements: list[_Element], state: int, pool: np.ndarray, size: int
) -> None:
    """Write the transition ids on the way to `state` at `size` in `pool`."""
    place = size + reached[state].length
    while reached[state].arc >= 0:
        arc, element = lattice.arcs[reached[state].arc], reached[state].element
        place -= arc.end - arc.begin
        append(pool, place, lattice.transitions[arc.begin : arc.end])
        if element >= 0:
            append(pool, size, pool[elements[element][3] : elements[element][4]])
            return
        state = arc.source


@helper
def _find(states: Numbering, key: int, elements: list[_Element], firsts: list[int], new: int, scale: float) -> int:
    """The state that has the arcs and the costs of the elements from `new` on, or else the next free number."""
    for attempt in range(len(firsts) + 1):
        state = number_of(states, key, attempt)
        if state == len(firsts):
            break
        for index in range(len(elements) - new):
            one, other = elements[firsts[state] + index], elements[new + index]
            if one[0] != other[0] or abs(one[1] - other[1]) + scale * abs(one[2] - other[2]) > _SAME_COST:
                break
        else:
            break
    return state


@kernel
def _determinize(
    lattice: Lattice, labels: np.ndarray, through: np.ndarray, scale: float, best: float, beam: float, most_bytes: int
) -> tuple[np.ndarray, np.ndarray]:
    """`through` is the cost of each arc and of the best way on from it."""
    offsets, arcs, _ = lattice
    reached, spelled = np.zeros(len(offsets) - 1, _REACHED), np.zeros((len(offsets) - 1, 2), np.int64)
    pool, pooled = np.empty(1 << 12, np.int32), 0  # the elements' transition ids
    strings, written = np.empty(1 << 12, np.int32), 0  # those of the new arcs
    elements, rows = [(0, 0.0, 0.0, 0, 0, 0)][:0], [row(0, 0, 0, 0, 0, 0, 0)][:0]
    states, firsts, behind = numbering(0, -1), [0], [0.0]  # for each new state: its first element and its best cost
    tasks, queue, found = [(best, -1)], [(0.0, 0)][:0], [(0.0, 0)][:0]
    number = 0
    while len(tasks):
        priority, task = heappop(tasks)
        used = 4 * (pooled + written) + _ELEMENT_BYTES * len(elements) + _ARC_BYTES * len(rows)
        if used > most_bytes and priority > best + _SAME_COST:
            break
        number += 1
        source, label = (elements[task][5], labels[elements[task][0]]) if task >= 0 else (0, 0)
        if task < 0:
            reached[0].round, reached[0].arc = number, -1
            heappush(queue, (0.0, 0))
        while 0 <= task < len(elements) and elements[task][5] == source and labels[elements[task][0]] == label:
            index, graph, acoustic, begin, end, _ = elements[task]
            _offer(lattice, reached, queue, scale, (number, index, graph, acoustic, end - begin, task))
            task += 1

        # All that unlabelled arcs lead to, in topological order, so that each state is finished when it is met.
        lowest = np.inf
        while len(queue):
            state = heappop(queue)[1]
            here = reached[state]
            for index in range(offsets[state], offsets[state + 1]):
                if labels[index]:
                    lowest = min(lowest, here.graph + scale * here.acoustic + through[index])
                    heappush(found, (np.float64(labels[index]), index))
                else:
                    way = number, index, here.graph, here.acoustic, here.length + 0, -1
                    _offer(lattice, reached, queue, scale, way)
        if label == FINAL:
            last = reached[-1]
            pool, strings = with_room(pool, pooled + last.length), with_room(strings, written + last.length)
            _spell_out(lattice, reached, elements, len(reached) - 1, pool, pooled)
            rows.append(row(source, FINAL, 0, last.graph, last.acoustic, written, written + last.length))
            written = append(strings, written, pool[pooled : pooled + last.length])
            continue

        # The elements, less what they share: the first one's costs, and the transition ids that all begin with.
        first, start = len(elements), pooled
        shared, graph, acoustic = 0, 0.0, 0.0
        while len(found):
            index = heappop(found)[1]
            state = arcs[index].source
            here = reached[state]
            if here.graph + scale * here.acoustic + through[index] > lowest + beam:
                continue
            if label and len(elements) == first:
                graph, acoustic, shared = here.graph, here.acoustic, here.length + 0
            if spelled[state, 0] != number:
                pool = with_room(pool, pooled + here.length)
                _spell_out(lattice, reached, elements, state + 0, pool, pooled)
                same, most = 0, min(shared, here.length)
                while same < most and pool[start + same] == pool[pooled + same]:
                    same += 1
                spelled[state, 0] = number
                spelled[state, 1] = pooled
                shared = same
                pooled += here.length
            begin = spelled[state, 1]
            elements.append((index, here.graph - graph, here.acoustic - acoustic, begin, begin + here.length, 0))
        target, key = len(firsts) if label else 0, 0
        for place in range(first, len(elements)):
            index, own_graph, own_acoustic, begin, end, _ = elements[place]
            elements[place] = index, own_graph, own_acoustic, begin + shared, end, target
            key = key * 1_000_003 + index
            for transition in pool[begin + shared : end]:
                key = key * 1_000_003 + transition

        if label:
            target = _find(states, key, elements, firsts, first, scale)
            strings = with_room(strings, written + shared)
            word = label & ((1 << _WORD_BITS) - 1)
            rows.append(row(source, target, word, graph, acoustic, written, written + shared))
            written = append(strings, written, pool[start : start + shared])
            if target < len(firsts):
                while len(elements) > first:
                    elements.pop()
                pooled = start
                continue
            firsts.append(first)
            behind.append(behind[source] + graph + scale * acoustic)
        task, priority = first, np.inf
        for place in range(first, len(elements)):
            index, graph, acoustic, _, _, _ = elements[place]
            priority = min(priority, behind[target] + graph + scale * acoustic + through[index])
            if place + 1 == len(elements) or labels[elements[place + 1][0]] != labels[index]:
                if priority <= best + beam + _SAME_COST:
                    heappush(tasks, (priority, task))
                task, priority = place + 1, np.inf
    return as_arcs(rows), strings[:written].copy()
