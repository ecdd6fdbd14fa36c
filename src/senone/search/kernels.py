"""The inner loops of the Viterbi beam search.

All tokens of all frames lie in one array, in the order made. A frame's tokens are a range of it, and each points
back to the token that it came from. `slots` maps a state to its token in the frame being built; an entry counts
only if it points into that frame at a token of that state, so the table is never cleared.

A lattice needs only one thing more: where two paths meet, the loser is kept as a *rival*. That is a token whose
`state` is the index of the token that beat it. Rivals fill the same array from its far end.
"""

from typing import NamedTuple

import numpy as np

from senone.gmm.mixtures import BLOCK, Gaussians, load_block, score_pdf, scratch_for
from senone.runtime.jit import helper, kernel
from senone.search.graph import SearchGraph

TOKEN = np.dtype([("state", "<u4"), ("cost", "<f4"), ("previous", "<i4"), ("arc", "<u4")], align=True)
FULL = -1
"""Returned in place of the end of the tokens when their array is too small."""

_MOST_BINS = 256
_BEAM_MARGIN = np.float32(0.5)  # so that a beam narrowed by `max_active` can widen again
_INFINITY = np.float32(np.inf)


class Pruning(NamedTuple):
    beam: np.float32
    lattice_beam: np.float32
    min_active: int
    max_active: int


@helper
def _relax(
    tokens: np.ndarray,
    slots: np.ndarray,
    frame: tuple[int, int, int],
    offer: tuple[int, float, int, int],
    lattice_beam: float,
) -> tuple[int, int, int]:
    """Offer a state a cost. Returns its token if that is new or better (else -1), the frame's end and the rivals'."""
    begin, end, rivals = frame
    state, cost, previous, arc = offer
    slot = np.int64(slots[state])
    if begin <= slot < end and tokens[slot].state == state:
        holder = tokens[slot]
        if abs(cost - holder.cost) < lattice_beam and arc != holder.arc:
            rivals -= 1
            rival, wins = tokens[rivals], cost < holder.cost
            rival.state, rival.cost = slot, holder.cost if wins else cost
            rival.previous, rival.arc = holder.previous if wins else previous, holder.arc if wins else arc
        if cost >= holder.cost:
            return -1, end, rivals
    else:
        slot = slots[state] = end
        end += 1
    token = tokens[slot]
    token.state, token.cost, token.previous, token.arc = state, cost, previous, arc
    return slot, end, rivals


@kernel
def follow_epsilons(
    bounds: np.ndarray,
    steps: np.ndarray,
    tokens: np.ndarray,
    slots: np.ndarray,
    frame: tuple[int, int, int],
    cutoff: float,
    lattice_beam: float,
    improved: np.ndarray,
) -> tuple[int, int]:
    """Extend a frame along epsilon arcs. `improved` is room for tokens that got better after they were extended."""
    begin, end, rivals = frame
    cursor, waiting, patience = begin, 0, 64 * len(tokens)  # the limit ends a negative cycle in a damaged graph
    while cursor < end or waiting:
        if waiting:
            waiting, patience = waiting - 1, patience - 1
            index = improved[waiting]
        else:
            index, cursor = cursor, cursor + 1
        state, cost = tokens[index].state, tokens[index].cost
        if cost >= cutoff:
            continue
        first, last = bounds[2 * state], bounds[2 * state + 1]
        if end + last - first > rivals:
            return FULL, rivals
        for arc in range(first, last):
            total = cost + steps[arc].weight
            if total < cutoff:
                offer = steps[arc].target, total, index, arc
                slot, end, rivals = _relax(tokens, slots, (begin, end, rivals), offer, lattice_beam)
                if 0 <= slot < cursor and patience > 0:
                    if waiting == len(improved):
                        cursor, waiting, patience = begin, 0, patience - (end - begin)
                    else:
                        improved[waiting], waiting = slot, waiting + 1
    return end, rivals


@helper
def _cost_of_rank(tokens: np.ndarray, rank: int, low: float, high: float, histogram: np.ndarray) -> float:
    """About the cost below which `rank` tokens lie, given that it is between `low` and `high`."""
    bins = min(_MOST_BINS, 16 + 2 * len(tokens))
    width = np.float32(max(high - low, 1e-3) / (bins - 1))
    for index in range(bins):
        histogram[index] = 0
    for token in tokens:
        histogram[int(min(max((token.cost - low) * (np.float32(1) / width), np.float32(0)), np.float32(bins)))] += 1
    index = 0
    while index < bins - 1 and rank > histogram[index]:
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


@helper
def _want(graph: SearchGraph, active: np.ndarray, cutoff: float, scored: np.ndarray, wanted: np.ndarray) -> int:
    """List the pdfs that the surviving tokens need and that are not `scored` yet, and return how many they are."""
    count = 0
    if len(active) > len(scored):  # then it is quicker to take all than to find out which
        for pdf in range(len(scored)):
            wanted[count] = pdf
            count, scored[pdf] = count + (not scored[pdf]), True
        return count
    for token in active:
        if token.cost <= cutoff:
            for arc in range(graph.bounds[2 * token.state + 1], graph.bounds[2 * token.state + 2]):
                wanted[count] = pdf = graph.steps[arc].pdf
                count, scored[pdf] = count + (not scored[pdf]), True
    return count


@kernel
def advance(
    graph: SearchGraph,
    block: np.ndarray,
    gaussians: Gaussians | None,
    scale: float,
    pruning: Pruning,
    tokens: np.ndarray,
    slots: np.ndarray,
    frame: tuple[int, int, int],
    taken_out: np.ndarray,
) -> tuple[int, tuple[int, int, int]]:
    """Consume a block of scores, or of features that `gaussians` score, until it or the room for tokens runs out.

    Returns how many frames were consumed, and the last one's tokens with the start of the rivals. `taken_out` gets
    the cost that was taken out of each frame's tokens, to keep their float32 costs small.
    """
    bounds, steps, (begin, end, rivals) = graph.bounds, graph.steps, frame
    histogram, improved = np.empty(_MOST_BINS + 1, np.int32), np.empty(_MOST_BINS, np.int64)
    if gaussians is not None:
        scores, scratch = np.empty((BLOCK, graph.num_pdfs), np.float32), scratch_for(gaussians)
        scored, wanted = np.empty(graph.num_pdfs, np.bool_), np.empty(graph.num_pdfs + 1, np.int32)
    for time in range(len(block)):
        if begin == end:
            break
        best, cutoff, beam = _prune(tokens[begin:end], pruning, histogram)
        if gaussians is None:
            row = block[time]
        else:
            if time % BLOCK == 0:
                load_block(block[time : time + BLOCK], scratch)
                scored.fill(False)
            for index in range(_want(graph, tokens[begin:end], cutoff, scored, wanted)):
                score_pdf(gaussians, wanted[index], scratch, scores)
            row = scores[time % BLOCK]
        lowest, state = tokens[begin + best].cost, tokens[begin + best].state
        # The best token's successors give a tight first bound, so that few doomed tokens are made.
        next_cutoff = _INFINITY
        for arc in range(bounds[2 * state + 1], bounds[2 * state + 2]):
            next_cutoff = min(next_cutoff, steps[arc].weight - scale * row[steps[arc].pdf] + beam)
        top, bottom = end, rivals
        for index in range(begin, end):
            if tokens[index].cost > cutoff:
                continue
            state, cost = tokens[index].state, tokens[index].cost - lowest
            first, last = bounds[2 * state + 1], bounds[2 * state + 2]
            if top + last - first > bottom:
                return time, (begin, end, rivals)
            for arc in range(first, last):
                step = steps[arc]
                total = cost + step.weight - scale * row[step.pdf]
                if total < next_cutoff:
                    next_cutoff = min(next_cutoff, total + beam)
                    offer = step.target, total, index, arc
                    _, top, bottom = _relax(tokens, slots, (end, top, bottom), offer, pruning.lattice_beam)
        top, bottom = follow_epsilons(
            bounds, steps, tokens, slots, (end, top, bottom), next_cutoff, pruning.lattice_beam, improved
        )
        if top == FULL:
            return time, (begin, end, rivals)
        begin, end, rivals, taken_out[time] = end, top, bottom, lowest
    return len(block), (begin, end, rivals)
