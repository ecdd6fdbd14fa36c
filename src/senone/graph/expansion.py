"""From a graph of phones to a graph of transition ids: context, then HMMs, then self-loops.

Decoding graphs, transcript graphs and the chain denominator all go through these three steps. None of them adds
transition costs: those are looked up by transition id afterwards, at whatever scales the search wants.
"""

import numpy as np

from senone.fst.fst import Fst, assemble, edge
from senone.fst.pairs import number_of, numbering
from senone.hmm.topology import PHONE_BITS
from senone.hmm.transitions import LEAVES_PHONE, Arcs, TransitionModel
from senone.hmm.tree import Tree
from senone.runtime.jit import helper, kernel

_PHONE_MASK = (1 << PHONE_BITS) - 1
_FLUSHING = -1  # in place of a state of the phone graph, once a path has left it


def expand_phones(phones: Fst, tree: Tree, model: TransitionModel) -> Fst:
    """H∘C∘`phones`, without self-loops."""
    in_context, windows = add_context(phones, tree.width, tree.centre)
    return add_hmms(in_context, model.states_of(windows, tree), model.arcs)


@kernel
def add_context(fst: Fst, width: int, centre: int) -> tuple[Fst, np.ndarray]:
    """Relabel arcs with indices of windows of phones. A phone is put out once its right context has been read.

    A window whose centre is 0 has no HMM. It stands for a phone read before any could be put out.
    """
    lookahead, history_mask = width - 1 - centre, (1 << PHONE_BITS * (width - 1)) - 1
    states = numbering(fst.start, 0)  # (state, the last phones read)
    labels = numbering(0, 0)  # (window, 0); number 0 is epsilon
    finals, edges = [], []
    state = 0
    while state < len(states[0]):
        here, history = states[0][state]
        final = 0.0 if here == _FLUSHING else np.float64(fst.finals[here])
        if final < np.inf and history & ((1 << PHONE_BITS * lookahead) - 1):
            window = history << PHONE_BITS
            rest = window & history_mask if window & ((1 << PHONE_BITS * lookahead) - 1) else 0
            edges.append(edge(state, number_of(labels, window, 0), 0, final, number_of(states, _FLUSHING, rest)))
            final = np.inf
        finals.append(final)
        for index in range(fst.offsets[here], fst.offsets[here + 1]) if here != _FLUSHING else range(0):
            arc, label, following = fst.arcs[index], 0, history
            if arc.ilabel:
                window = history << PHONE_BITS | min(arc.ilabel, _PHONE_MASK)
                label, following = number_of(labels, window, 0), window & history_mask
            edges.append(edge(state, label, arc.olabel, arc.weight, number_of(states, arc.target + 0, following)))
        state += 1

    windows = np.empty((len(labels[0]), width), np.int32)
    for row, (window, _) in enumerate(labels[0]):
        for position in range(width):
            windows[row, position] = window >> PHONE_BITS * (width - 1 - position) & _PHONE_MASK
    return assemble(0, finals, edges), windows


@helper
def _futures(states_of: np.ndarray, model: Arcs) -> np.ndarray:
    """[window, HMM state]: a number that two share only if all that can follow them in their phones is the same."""
    futures, numbers = np.zeros(states_of.shape, np.int64), numbering(-1, 0)
    for window in range(len(states_of)):
        future, goes_back = 0, False
        for s in range(states_of.shape[1] - 1, 0, -1):
            state = np.int64(states_of[window, s])
            if state >= 0:
                future = number_of(numbers, state, future)
                futures[window, s] = future
                for label in range(model.first_id[state], model.first_id[state + 1]):
                    goes_back |= 0 <= model.next_state[label] < s
        for s in range(1, states_of.shape[1] if goes_back else 0):
            futures[window, s] = number_of(numbers, -1 - s, future)
    return futures


@kernel
def add_hmms(fst: Fst, states_of: np.ndarray, model: Arcs) -> Fst:
    """Replace each arc by the HMM of its window. The arc's word and weight go on the way out of HMM state 0.

    Arcs to one state share the ends of their HMMs, as far as those are tied.
    """
    finals = [np.float64(final) for final in fst.finals]
    futures, inner = _futures(states_of, model), numbering(-1, -1)  # (future, the arc's target)
    places, edges = np.empty(states_of.shape[1], np.int64), []
    for source in range(len(fst.finals)):
        for index in range(fst.offsets[source], fst.offsets[source + 1]):
            arc, size, known = fst.arcs[index], 0, len(finals)
            while size < len(places) and states_of[arc.ilabel, size] >= 0:
                if size:
                    places[size] = len(fst.finals) - 1 + number_of(inner, futures[arc.ilabel, size], arc.target + 0)
                    if places[size] == len(finals):
                        finals.append(np.inf)
                size += 1
            if not size:
                edges.append(edge(source, 0, arc.olabel, arc.weight, arc.target))
            for s in range(size):
                if s and places[s] < known:
                    continue
                state = states_of[arc.ilabel, s]
                origin, word, weight = (places[s], 0, 0.0) if s else (source, arc.olabel + 0, arc.weight + 0.0)
                for label in range(model.first_id[state], model.first_id[state + 1]):
                    if label != model.loop_id[label]:
                        following = model.next_state[label]
                        target = arc.target if following == LEAVES_PHONE else places[following]
                        edges.append(edge(origin, label, word, weight, target))
    return assemble(fst.start, finals, edges)


@kernel
def add_self_loops(fst: Fst, loop_id: np.ndarray, most_copies: int) -> Fst:
    """Put each HMM state's self-loop after its forward transition.

    A state that is entered with several different self-loops is split. Each part gets a copy of its arcs if it has
    at most `most_copies`, and otherwise an epsilon to the one part that has them.
    """
    unseen, mixed = -1, -2
    entered_by = np.full(len(fst.finals), unseen, np.int32)
    entered_by[fst.start] = 0
    for arc in fst.arcs:
        loop = loop_id[arc.ilabel]
        entered_by[arc.target] = loop if entered_by[arc.target] in (unseen, loop + 0) else mixed

    states = numbering(fst.start, 0)  # (state, its self-loop)
    finals, edges = [], []
    state = 0
    while state < len(states[0]):
        here, loop = states[0][state]
        if loop:
            edges.append(edge(state, loop, 0, 0, state))
        if loop and entered_by[here] == mixed and fst.offsets[here + 1] - fst.offsets[here] > most_copies:
            finals.append(np.inf)
            edges.append(edge(state, 0, 0, 0, number_of(states, here, 0)))
        else:
            finals.append(np.float64(fst.finals[here]))
            for index in range(fst.offsets[here], fst.offsets[here + 1]):
                arc = fst.arcs[index]
                target = number_of(states, arc.target + 0, loop_id[arc.ilabel] + 0)
                edges.append(edge(state, arc.ilabel, arc.olabel, arc.weight, target))
        state += 1
    return assemble(0, finals, edges)
