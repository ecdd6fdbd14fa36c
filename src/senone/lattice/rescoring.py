"""Changing a lattice's language model. Costs go into the graph costs; a path that the new model lacks is dropped."""

import numpy as np

from senone.fst.fst import Fst, first_arc
from senone.fst.pairs import Numbering, number_of, numbering
from senone.hmm.transitions import TransitionModel
from senone.lang.const_arpa import ROOT, ConstArpa, backoff_cost, lookup
from senone.lattice.determinize import determinize, if_needed
from senone.lattice.lattice import FINAL, Lattice, as_arcs, row
from senone.lattice.recutting import by_phones
from senone.runtime.jit import kernel

_MOST_BACKOFFS = 64
_NO_UNIGRAMS = np.empty(0)
_END = -1  # in place of a word
_COST_STEPS, _STATE_BITS = 1 << 14, 32


def word_acceptor(grammar: Fst) -> Fst:
    """G as the functions here take it: with label 0 on its back-off arcs, and sorted."""
    return grammar.with_arcs(ilabel=grammar.arcs["olabel"]).sorted_by("ilabel")


def _composed(lattice: Lattice, fst: Fst, failure_arcs: bool) -> Lattice:
    return lattice if lattice.is_empty else Lattice.of(_compose(lattice, fst, failure_arcs), lattice.transitions)


def without_grammar(lattice: Lattice, grammar: Fst) -> Lattice:
    """Take out what the search paid for G: its cheapest way through, which may back off where it need not."""
    if lattice.is_empty:
        return lattice
    return Lattice.of(_follow(lattice, None, grammar, _NO_UNIGRAMS), lattice.transitions)


def with_grammar(lattice: Lattice, grammar: Fst) -> Lattice:
    """Add G's exact costs: it backs off only where it lacks the word."""
    return _composed(lattice, grammar, True)


def with_ngrams(lattice: Lattice, model: ConstArpa, unigrams: np.ndarray = _NO_UNIGRAMS) -> Lattice:
    """`unigrams` are costs, by word, that count after backing off, where they are finite and below the model's."""
    return lattice if lattice.is_empty else Lattice.of(_follow(lattice, model, None, unigrams), lattice.transitions)


def relexicalised(lattice: Lattice, lexicon: Fst, model: TransitionModel, self_loop_scale: float) -> Lattice:
    """With all words that its phones can spell, and only the costs of `lexicon` and of the transitions as graph costs.

    `lexicon` is sorted by phone. Unless it is determinised, this is slow.
    """
    phones = by_phones(if_needed(lattice), model)
    arc, _, ids = phones.frames()
    phones = phones.with_arcs(graph=np.bincount(arc, model.costs(1, self_loop_scale)[ids], len(phones.arcs)))
    return determinize(_composed(phones, lexicon, False))


@kernel
def _compose(lattice: Lattice, fst: Fst, failure_arcs: bool) -> np.ndarray:
    """Arcs of `fst` with the input label 0 are taken freely or, as `failure_arcs`, where no other fits."""
    states = numbering(0, fst.start)
    rows = [row(0, 0, 0, 0, 0, 0, 0)][:0]
    source = 0
    while source < len(states[0]):
        here, there = states[0][source]
        for free in fst.arcs[fst.offsets[there] : fst.offsets[there + 1]]:
            if free.ilabel or failure_arcs:
                break
            rows.append(row(source, number_of(states, here, free.target + 0), free.olabel, free.weight, 0, 0, 0))
        for arc in lattice.arcs[lattice.offsets[here] : lattice.offsets[here + 1]]:
            state = there
            cost = np.float64(arc.graph)
            ends = arc.target == len(lattice.offsets) - 2
            if not (arc.word or ends):
                target = number_of(states, arc.target + 0, there)
                rows.append(row(source, target, 0, cost, arc.acoustic, arc.begin, arc.end))
                continue
            for _ in range(_MOST_BACKOFFS):
                begin, end, known = fst.offsets[state], fst.offsets[state + 1], len(rows)
                if ends and fst.finals[state] < np.inf:
                    rows.append(row(source, FINAL, 0, cost + fst.finals[state], arc.acoustic, arc.begin, arc.end))
                for match in fst.arcs[end if ends else first_arc(fst.arcs, begin, end, arc.word, False) : end]:
                    if match.ilabel != arc.word:
                        break
                    target = number_of(states, arc.target + 0, match.target + 0)
                    rows.append(
                        row(source, target, match.olabel, cost + match.weight, arc.acoustic, arc.begin, arc.end)
                    )
                if len(rows) > known or not failure_arcs or begin == end or fst.arcs[begin].ilabel:
                    break
                state, cost = fst.arcs[begin].target + 0, cost + fst.arcs[begin].weight
        source += 1
    return as_arcs(rows)


@kernel
def _ngram_step(
    model: ConstArpa, histories: Numbering, history: int, word: int, nodes: np.ndarray, unigrams: np.ndarray
) -> tuple[float, int]:
    """The cost of `word`, and the history after it. A history is a node with the history that it backs off to."""
    word = model.end_word if word == _END else word
    unigram = unigrams[word] if 0 <= word < len(unigrams) else np.inf
    word = word if unigram < np.inf or lookup(model, ROOT, word)[0] else model.unknown_word
    cost, backed_off, count = np.inf, 0.0, 0
    while history >= 0:
        node, history = histories[0][history]
        found, own, child = lookup(model, node, word)
        cost = backed_off + own if found and cost == np.inf else cost
        backed_off += backoff_cost(model, node)
        if child >= 0 and count < len(nodes):
            nodes[count], count = child, count + 1
    history = 0
    for index in range(count - 1, -1, -1):
        history = number_of(histories, nodes[index], history)
    return min(cost, backed_off + unigram), history


@kernel
def _cheapest_step(
    grammar: Fst, sets: Numbering, members: int, word: int, ways: list[tuple[int, float]]
) -> tuple[float, int]:
    """What `word` adds to the cheapest way through `grammar`, and the set of states after it.

    A set is one state with its cost above the cheapest, and the set of the others.
    """
    ways.clear()
    while members:
        packed, members = sets[0][members]
        ways.append((packed & ((1 << _STATE_BITS) - 1), (packed >> _STATE_BITS) / _COST_STEPS))
    limit, index, lowest = _MOST_BACKOFFS * len(ways), 0, np.inf
    while index < min(len(ways), limit):
        state, cost = ways[index]
        index += 1
        for arc in grammar.arcs[grammar.offsets[state] : grammar.offsets[state + 1]]:
            if arc.ilabel:
                break
            ways.append((arc.target + 0, cost + arc.weight))
    reached = len(ways)
    for index in range(reached):
        (state, cost), end = ways[index], grammar.offsets[ways[index][0] + 1]
        lowest = min(lowest, cost + grammar.finals[state]) if word == _END else lowest
        for arc in grammar.arcs[first_arc(grammar.arcs, grammar.offsets[state], end, word, False) : end]:
            if arc.ilabel != word:
                break
            ways.append((arc.target + 0, cost + arc.weight))
            lowest = min(lowest, cost + arc.weight)
    last = -1
    while lowest < np.inf:  # in order of state, each at its lowest cost
        state, cost = 1 << _STATE_BITS, np.inf
        for index in range(reached, len(ways)):
            if last < ways[index][0] and ways[index] < (state, cost) and ways[index][1] < np.inf:
                state, cost = ways[index]
        if cost == np.inf:
            break
        members = number_of(sets, int((cost - lowest) * _COST_STEPS + 0.5) << _STATE_BITS | state, members)
        last = state
    return lowest, members


@kernel
def _follow(lattice: Lattice, added: ConstArpa | None, removed: Fst | None, unigrams: np.ndarray) -> np.ndarray:
    """Go along the lattice with one of two models, in which words lead from a history to just one other."""
    histories, ways, first = numbering(ROOT, -1), [(0, 0.0)], 0
    if added is not None:
        nodes = np.empty(added.order, np.int64)
        first = _ngram_step(added, histories, 0, added.start_word, nodes, unigrams)[1]
    if removed is not None:
        first = number_of(histories, removed.start, 0)
    states = numbering(0, first)
    rows = [row(0, 0, 0, 0, 0, 0, 0)][:0]
    source = 0
    while source < len(states[0]):
        here, history = states[0][source]
        for arc in lattice.arcs[lattice.offsets[here] : lattice.offsets[here + 1]]:
            word = _END if arc.target == len(lattice.offsets) - 2 else arc.word + 0
            cost = 0.0
            following = history
            if added is not None:  # noqa: SIM102 (Numba drops the branch only on a test of None alone)
                if word:
                    cost, following = _ngram_step(added, histories, history, word, nodes, unigrams)
            if removed is not None:  # noqa: SIM102
                if word:
                    cost, following = _cheapest_step(removed, histories, history, word, ways)
                    cost = -cost
            if abs(cost) < np.inf:
                target = FINAL if word == _END else number_of(states, arc.target + 0, following)
                rows.append(row(source, target, arc.word, arc.graph + cost, arc.acoustic, arc.begin, arc.end))
        source += 1
    return as_arcs(rows)
