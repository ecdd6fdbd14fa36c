"""The inner loops of the Viterbi beam search.

All tokens of all frames lie in one array, in the order made. A frame's tokens are a range of it, and each points
back to the token that it came from. `slots` maps a state to its token in the frame being built; an entry counts
only if it points into that frame at a token of that state, so the table is never cleared.

A lattice needs only one thing more: where two paths meet, the loser is kept as a *rival*. That is a token whose
`state` is the index of the token that beat it. Rivals fill the same array from its far end.
"""

from typing import NamedTuple

import numpy as np

from senone.gmm.mixtures import BLOCK, Gaussians, Mixtures, load_block, score_pdf
from senone.runtime.jit import lean_helper, lean_kernel
from senone.runtime.lanes import prefetch
from senone.search.composition import Cache, expand_epsilons, expand_survivors
from senone.search.graph import SearchGraph

TOKEN = np.dtype([("state", "<u4"), ("cost", "<f4"), ("previous", "<i4"), ("arc", "<u4")], align=True)
FULL = -1
"""Returned in place of the end of the tokens when their array is too small, or the cache of a graph in two parts."""

_MOST_BINS, _MOST_IMPROVED, _OFFERS_AT_ONCE, _AHEAD = 256, 256, 128, 8
_BEAM_MARGIN = np.float32(0.5)  # so that a beam narrowed by `max_active` can widen again
_INFINITY = np.float32(np.inf)


class Pruning(NamedTuple):
    beam: np.float32
    lattice_beam: np.float32
    min_active: int
    max_active: int


class Scratch(NamedTuple):
    slots: np.ndarray
    histogram: np.ndarray
    improved: np.ndarray
    """Tokens that got better after they had been extended along epsilons."""
    offers: np.ndarray
    """Tokens-to-be that are within the beam."""

    @classmethod
    def of(cls, graph: SearchGraph) -> "Scratch":
        slots, histogram, improved = (
            np.empty(n, np.int32) for n in (len(graph.finals), _MOST_BINS + 1, _MOST_IMPROVED)
        )
        return cls(slots, histogram, improved, np.empty(_OFFERS_AT_ONCE + graph.most_arcs, TOKEN))


class LazyScores(NamedTuple):
    """A GMM's scores over a block of frames. Each pdf's are worked out when a token first needs one."""

    gaussians: Gaussians
    scores: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, mixtures: Mixtures) -> "LazyScores":
        return cls(
            mixtures.gaussians(), np.empty((BLOCK, mixtures.num_pdfs), np.float32), np.empty(mixtures.num_pdfs, bool)
        )


@lean_helper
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
    holder = tokens[np.uint64(slot if begin <= slot < end else 0)]
    if (begin <= slot) & (slot < end) & (holder.state == state):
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


@lean_kernel
def follow_epsilons(
    bounds: np.ndarray,
    steps: np.ndarray,
    tokens: np.ndarray,
    scratch: Scratch,
    frame: tuple[int, int, int],
    cutoff: float,
    lattice_beam: float,
    cache: Cache | None,
) -> tuple[int, int]:
    """Extend a frame along epsilon arcs."""
    (begin, end, rivals), (slots, _, improved, _) = frame, scratch
    cursor, waiting, patience = begin, 0, 64 * len(tokens)  # the limit ends a negative cycle in a damaged graph
    while cursor < end or waiting:
        if waiting:
            waiting, patience = waiting - 1, patience - 1
            index = improved[waiting]
        else:
            index, cursor = cursor, cursor + 1
            prefetch(bounds, 2 * tokens[min(index + 2 * _AHEAD, end - 1)].state)
            prefetch(steps, bounds[2 * tokens[min(index + _AHEAD, end - 1)].state])
        state, cost = tokens[index].state, tokens[index].cost
        if cost >= cutoff:
            continue
        if cache is not None:  # noqa: SIM102 (Numba drops the branch only on a test of None alone)
            if not expand_epsilons(cache, np.int64(state)):
                return FULL, rivals
        first, last = bounds[2 * state], bounds[2 * state + 1]
        if end + last - first > rivals:
            return FULL, rivals
        for arc in range(first, last):
            total = cost + steps[arc].weight
            if total >= cutoff:
                break
            offer = steps[arc].target, total, index, arc
            slot, end, rivals = _relax(tokens, slots, (begin, end, rivals), offer, lattice_beam)
            if 0 <= slot < cursor and patience > 0:
                if waiting == len(improved):
                    cursor, waiting, patience = begin, 0, patience - (end - begin)
                else:
                    improved[waiting], waiting = slot, waiting + 1
    return end, rivals


@lean_helper
def _cost_of_rank(tokens: np.ndarray, rank: int, low: float, high: float, histogram: np.ndarray) -> float:
    """About the cost below which `rank` tokens lie, given that it is between `low` and `high`."""
    bins = min(_MOST_BINS, 16 + 2 * len(tokens))
    width = np.float32(max(high - low, 1e-3) / (bins - 1))
    per_bin = np.float32(1) / width
    for index in range(bins + 1):
        histogram[index] = 0
    for token in tokens:
        histogram[np.uint32(min(max(np.int64((token.cost - low) * per_bin), 0), bins))] += 1
    index = 0
    while index < bins - 1 and rank > histogram[index]:
        rank -= histogram[index]
        index += 1
    return low + np.float32(index + 1) * width


@lean_helper
def _prune(tokens: np.ndarray, pruning: Pruning, histogram: np.ndarray) -> tuple[int, float, float]:
    """A frame's best token, the cost above which its tokens die, and the beam for the next frame."""
    best, lowest, within = 0, _INFINITY, 0
    for index in range(len(tokens)):
        if tokens[index].cost < lowest:
            best, lowest = index, tokens[index].cost
    cutoff = lowest + pruning.beam
    enough = len(tokens) if len(tokens) > pruning.max_active else pruning.min_active
    for token in tokens:
        within += token.cost <= cutoff
        if within > enough:
            break
    if len(tokens) <= pruning.min_active:
        cutoff = _INFINITY
    elif within > pruning.max_active:
        cutoff = _cost_of_rank(tokens, pruning.max_active, lowest, cutoff, histogram)
    elif within < pruning.min_active:
        highest = cutoff
        for token in tokens:
            highest = token.cost if token.cost > highest else highest
        cutoff = _cost_of_rank(tokens, pruning.min_active, cutoff, highest, histogram)
    else:
        return best, cutoff, pruning.beam
    return best, cutoff, cutoff - lowest + _BEAM_MARGIN


@lean_helper
def _is_crowd(tokens: int, pdfs: int) -> bool:
    """Whether it is quicker to look at every pdf than to find out which the tokens need."""
    return 2 * tokens > pdfs


@lean_helper
def _highest(row: np.ndarray) -> float:
    highest = -_INFINITY
    for score in row:
        highest = score if score > highest else highest
    return highest


@lean_kernel
def _score_once(lazy: LazyScores, pdf: int) -> None:
    score_pdf(lazy.gaussians, pdf, lazy.scores)
    lazy.scored[pdf] = True


@lean_helper
def _lazy_row(
    lazy: LazyScores, block: np.ndarray, time: int, graph: SearchGraph, active: np.ndarray, cutoff: float
) -> None:
    """Make sure of the scores that the surviving tokens need."""
    scored = lazy.scored
    if time % BLOCK == 0:
        load_block(block[time : time + BLOCK], lazy.gaussians.scratch)
        for pdf in range(len(scored)):
            scored[pdf] = False
    if _is_crowd(len(active), len(scored)):
        for pdf in range(len(scored)):
            if not scored[pdf]:
                _score_once(lazy, pdf)
        return
    for token in active:
        for step in graph.steps[graph.bounds[2 * token.state + 1] : graph.bounds[2 * token.state + 2]]:
            if token.cost <= cutoff and not scored[step.pdf]:
                _score_once(lazy, step.pdf + 0)


@lean_kernel
def advance(
    graph: SearchGraph,
    block: np.ndarray,
    lazy: LazyScores | None,
    scale: float,
    pruning: Pruning,
    tokens: np.ndarray,
    scratch: Scratch,
    frame: tuple[int, int, int],
    taken_out: np.ndarray,
    cache: Cache | None,
) -> tuple[int, tuple[int, int, int]]:
    """Consume a block of scores, or of features that are scored `lazy`, until it or the room for tokens runs out.

    Returns how many frames were consumed, and the last one's tokens with the start of the rivals. `taken_out` gets
    the cost that was taken out of each frame's tokens, to keep their float32 costs small.
    """
    bounds = graph.bounds
    steps = graph.steps
    begin, end, rivals = frame
    slots, histogram, _, offers = scratch
    for time in range(len(block)):
        if begin == end:
            break
        best, cutoff, beam = _prune(tokens[begin:end], pruning, histogram)
        if cache is not None:  # noqa: SIM102
            if not expand_survivors(cache, tokens[begin:end], cutoff):
                return time, (begin, end, rivals)
        if lazy is None:
            row = block[time]
        else:
            _lazy_row(lazy, block, time, graph, tokens[begin:end], cutoff)
            row = lazy.scores[time % BLOCK]
        # A state's arcs are in order of weight, so once the frame's best score would not save one, the rest go too.
        ceiling = scale * _highest(row) if _is_crowd(end - begin, len(row)) else _INFINITY
        lowest, state = tokens[begin + best].cost, tokens[begin + best].state
        # The best token's successors give a tight first bound, so that few doomed tokens are made.
        next_cutoff = _INFINITY
        for arc in range(bounds[2 * state + 1], bounds[2 * state + 2]):
            next_cutoff = min(next_cutoff, steps[arc].weight - scale * row[steps[arc].pdf] + beam)
        top, bottom, count = end, rivals, np.uint64(0)
        for index in range(begin, end):
            # A big graph is far from the processor, so what later tokens will need is sent for now.
            prefetch(bounds, 2 * tokens[min(index + 2 * _AHEAD, end - 1)].state)
            prefetch(steps, bounds[2 * tokens[min(index + _AHEAD, end - 1)].state + 1])
            state, cost = tokens[index].state, tokens[index].cost
            # A token that is pruned gets an empty range, with no branch to mispredict.
            first, last = bounds[2 * state + 1], bounds[2 * state + 1 + (cost <= cutoff)]
            cost -= lowest
            for arc in range(first, last):
                step = steps[arc]
                if cost + step.weight - ceiling >= next_cutoff:
                    break
                total = cost + step.weight - scale * row[step.pdf]
                if total < next_cutoff:
                    offer, count = offers[count], count + np.uint64(1)
                    offer.state, offer.cost, offer.previous, offer.arc = step.target, total, index, arc
                    next_cutoff = min(next_cutoff, total + beam)
                    prefetch(slots, step.target)
            if count >= _OFFERS_AT_ONCE or index == end - 1:
                if top + np.int64(count) > bottom:
                    return time, (begin, end, rivals)
                for place in range(count):
                    offer = offers[place]
                    way = offer.state, offer.cost, offer.previous, offer.arc
                    _, top, bottom = _relax(tokens, slots, (end, top, bottom), way, pruning.lattice_beam)
                count = np.uint64(0)
        top, bottom = follow_epsilons(
            bounds, steps, tokens, scratch, (end, top, bottom), next_cutoff, pruning.lattice_beam, cache
        )
        if top == FULL:
            return time, (begin, end, rivals)
        begin, end, rivals, taken_out[time] = end, top, bottom, lowest
    return len(block), (begin, end, rivals)
