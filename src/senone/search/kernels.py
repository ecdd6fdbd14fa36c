"""The inner loops of the Viterbi beam search.

All tokens of all frames lie in one array, in the order made. A frame's tokens are a range of it, and each points
back to the token that it came from. `slots` maps a state to its token in the frame being built; an entry counts
only if it points into that frame at a token of that state, so the table is never cleared.
"""

from typing import NamedTuple

import numpy as np

from senone.runtime.jit import helper, kernel
from senone.search.graph import SearchGraph

TOKEN = np.dtype([("state", "<u4"), ("cost", "<f4"), ("previous", "<i4"), ("arc", "<u4")], align=True)
FULL = -1
"""Returned in place of a count of tokens when their array is too small."""

_BINS = 256
_STATES_WORTH_A_PDF = 16  # walking more states than this for each pdf takes longer than scoring them all
_BEAM_MARGIN = np.float32(0.5)  # so that a beam narrowed by `max_active` can widen again
_INFINITY = np.float32(np.inf)


class Pruning(NamedTuple):
    beam: np.float32
    min_active: int
    max_active: int


@helper
def _relax(
    tokens: np.ndarray,
    slots: np.ndarray,
    begin: int,
    end: int,
    state: int,
    cost: float,
    previous: int,
    arc: int,
) -> int:
    """Offer `state` a cost. Returns the index of its token if that is new (`end`) or better, else -1."""
    slot = np.int64(slots[state])
    if begin <= slot < end and tokens[slot].state == state:
        if cost >= tokens[slot].cost:
            return -1
    else:
        slot = slots[state] = end
    token = tokens[slot]
    token.state, token.cost, token.previous, token.arc = state, cost, previous, arc
    return slot


@kernel
def follow_epsilons(
    graph: SearchGraph, tokens: np.ndarray, slots: np.ndarray, begin: int, end: int, cutoff: float
) -> int:
    """Extend the frame `begin:end` along epsilon arcs, and return its new end."""
    bounds, steps = graph.bounds, graph.steps
    improved = [0][:0]  # tokens that got better after they had been extended
    cursor, patience = begin, 64 * len(tokens)  # the limit ends a cycle of negative weight in a damaged graph
    while cursor < end or (len(improved) and patience > 0):
        if len(improved) and patience > 0:
            index, patience = improved.pop(), patience - 1
        else:
            index, cursor = cursor, cursor + 1
        state, cost = tokens[index].state, tokens[index].cost
        first, last = bounds[2 * state], bounds[2 * state + 1]
        if first == last or cost >= cutoff:
            continue
        if end + last - first > len(tokens):
            return FULL
        for arc in range(first, last):
            total = cost + steps[arc].weight
            if total < cutoff:
                slot = _relax(tokens, slots, begin, end, steps[arc].target, total, index, arc)
                if slot == end:
                    end += 1
                elif 0 <= slot < cursor:
                    improved.append(slot)
    return end


@helper
def _cost_of_rank(tokens: np.ndarray, rank: int, low: float, high: float, histogram: np.ndarray) -> float:
    """About the cost below which `rank` tokens lie, given that it is between `low` and `high`."""
    width = np.float32(max(high - low, 1e-3) / (_BINS - 1))
    for index in range(_BINS):
        histogram[index] = 0
    for token in tokens:
        if token.cost <= high:
            histogram[min(max(0, int((token.cost - low) / width)), _BINS - 1)] += 1
    index = 0
    while index < _BINS - 1 and rank > histogram[index]:
        rank -= histogram[index]
        index += 1
    return low + np.float32(index + 1) * width


@helper
def _prune(tokens: np.ndarray, pruning: Pruning, histogram: np.ndarray) -> tuple[int, float, float]:
    """A frame's best token, the cost above which its tokens die, and the beam for the next frame."""
    best, lowest, highest = 0, _INFINITY, -_INFINITY
    for index in range(len(tokens)):
        highest = max(highest, tokens[index].cost)
        if tokens[index].cost < lowest:
            best, lowest = index, tokens[index].cost
    cutoff, within = lowest + pruning.beam, 0
    for token in tokens:
        within += token.cost <= cutoff
    if len(tokens) <= pruning.min_active:
        cutoff = _INFINITY
    elif within > pruning.max_active:
        cutoff = _cost_of_rank(tokens, pruning.max_active, lowest, cutoff, histogram)
    elif within < pruning.min_active:
        cutoff = _cost_of_rank(tokens, pruning.min_active, cutoff, highest, histogram)
    else:
        return best, cutoff, pruning.beam
    return best, cutoff, cutoff - lowest + _BEAM_MARGIN


@kernel
def advance(
    graph: SearchGraph,
    scores: np.ndarray,
    scale: float,
    pruning: Pruning,
    tokens: np.ndarray,
    slots: np.ndarray,
    begin: int,
    end: int,
) -> tuple[int, int, int, float]:
    """Consume frames until they, or the room for tokens, run out.

    Returns how many were consumed, the last frame's range, and the cost that was taken out of all tokens to keep
    their float32 costs small.
    """
    bounds, steps = graph.bounds, graph.steps
    histogram = np.empty(_BINS, np.int32)
    taken_out = 0.0
    for frame in range(len(scores)):
        if begin == end:
            break
        row = scores[frame]
        best, cutoff, beam = _prune(tokens[begin:end], pruning, histogram)
        lowest, state = tokens[begin + best].cost, tokens[begin + best].state

        # The best token's successors give a tight first bound, so that few doomed tokens are made.
        next_cutoff = _INFINITY
        for arc in range(bounds[2 * state + 1], bounds[2 * state + 2]):
            next_cutoff = min(next_cutoff, steps[arc].weight - scale * row[steps[arc].pdf] + beam)

        top = end
        for index in range(begin, end):
            if tokens[index].cost > cutoff:
                continue
            state, cost = tokens[index].state, tokens[index].cost - lowest
            first, last = bounds[2 * state + 1], bounds[2 * state + 2]
            if top + last - first > len(tokens):
                return frame, begin, end, taken_out
            for arc in range(first, last):
                step = steps[arc]
                total = cost + step.weight - scale * row[step.pdf]
                if total < next_cutoff:
                    next_cutoff = min(next_cutoff, total + beam)
                    top += _relax(tokens, slots, end, top, step.target, total, index, arc) == top
        top = follow_epsilons(graph, tokens, slots, end, top, next_cutoff)
        if top == FULL:
            return frame, begin, end, taken_out
        begin, end = end, top
        taken_out += lowest
    return len(scores), begin, end, taken_out


@kernel
def collect_garbage(tokens: np.ndarray, begin: int, end: int) -> int:
    """Keep only the last frame and its ancestors, at the array's front. Returns how many that is."""
    new_index = np.zeros(end, np.int32)
    for index in range(begin, end):
        while index >= 0 and not new_index[index]:
            new_index[index] = 1
            index = tokens[index].previous
    count = 0
    for index in range(end):
        new_index[index], count = (count, count + 1) if new_index[index] else (-1, count)
    for index in range(end):
        if new_index[index] >= 0:
            if tokens[index].previous >= 0:
                tokens[index].previous = new_index[tokens[index].previous]
            tokens[new_index[index]] = tokens[index]
    return count


@kernel
def trace_back(tokens: np.ndarray, last: int, labels: np.ndarray, frames: int) -> np.ndarray:
    """The arcs of the path that ends in token `last`, as far back as `frames` frames."""
    length, index = 0, last
    while tokens[index].previous >= 0 and length < len(tokens) and frames:
        frames -= labels[tokens[index].arc, 0] > 0
        length, index = length + 1, tokens[index].previous
    arcs = np.empty(length, np.int64)
    for position in range(length - 1, -1, -1):
        arcs[position], last = tokens[last].arc, tokens[last].previous
    return arcs


@kernel
def reachable_pdfs(graph: SearchGraph, active: np.ndarray, frames: int, seen: np.ndarray) -> np.ndarray:
    """Which pdfs the `active` tokens can meet within `frames`. `seen`, by state, comes and goes all false."""
    bounds, steps = graph.bounds, graph.steps
    wanted = np.zeros(graph.num_pdfs, np.bool_)
    queue = [np.int64(token.state) for token in active]
    for state in queue:
        seen[state] = True
    level = 0
    for _ in range(frames):
        if len(queue) > _STATES_WORTH_A_PDF * len(wanted):
            for pdf in range(len(wanted)):
                wanted[pdf] = True
            break
        # First all that epsilons add to this level, then the next level.
        for emitting in range(2):
            cursor, level_end = level, len(queue)
            while cursor < (level_end if emitting else len(queue)):
                half = 2 * queue[cursor] + emitting
                for arc in range(bounds[half], bounds[half + 1]):
                    if emitting:
                        wanted[steps[arc].pdf] = True
                    if not seen[steps[arc].target]:
                        seen[steps[arc].target] = True
                        queue.append(np.int64(steps[arc].target))
                cursor += 1
        level = level_end
    for state in queue:
        seen[state] = False
    return wanted
