"""Changing a lattice's language model. Costs go into the graph costs; a path that the new model lacks is dropped."""

import numpy as np

from senone.fst.fst import Fst, first_arc
from senone.fst.pairs import Numbering, number_of, numbering
from senone.hmm.transitions import TransitionModel
from senone.lang.const_arpa import ROOT, ConstArpa, backoff_cost, lookup
from senone.lattice.determinize import determinize
from senone.lattice.lattice import FINAL, Lattice, as_arcs, row
from senone.lattice.recutting import by_phones
from senone.runtime.jit import helper, kernel

_MOST_BACKOFFS = 64


def word_acceptor(grammar: Fst) -> Fst:
    """G as the functions here take it: with label 0 on its back-off arcs, and sorted."""
    return grammar.with_arcs(ilabel=grammar.arcs["olabel"]).sorted_by("ilabel")


def _composed(lattice: Lattice, fst: Fst, failure_arcs: bool) -> Lattice:
    return lattice if lattice.is_empty else Lattice.of(_compose(lattice, fst, failure_arcs), lattice.transitions)


def without_grammar(lattice: Lattice, grammar: Fst) -> Lattice:
    """Take out what the search paid for G: its cheapest way through, which may back off where it need not."""
    return determinize(_composed(lattice.scaled(-1, -1), grammar, False)).scaled(-1, -1)


def with_grammar(lattice: Lattice, grammar: Fst) -> Lattice:
    """Add G's exact costs: it backs off only where it lacks the word."""
    return _composed(lattice, grammar, True)


def with_ngrams(lattice: Lattice, model: ConstArpa) -> Lattice:
    return lattice if lattice.is_empty else Lattice.of(_compose_ngrams(lattice, model), lattice.transitions)


def relexicalised(lattice: Lattice, lexicon: Fst, model: TransitionModel, self_loop_scale: float) -> Lattice:
    """With all words that its phones can spell, and only the costs of `lexicon` and of the transitions as graph costs.

    `lexicon` is sorted by phone. Unless it is determinised, this is slow.
    """
    phones = by_phones(lattice, model)
    arc, _, ids = phones.frames()
    phones = phones.with_arcs(graph=np.bincount(arc, model.costs(1, self_loop_scale)[ids], len(phones.arcs)))
    return determinize(_composed(phones, lexicon, False))


@kernel
def _compose(lattice: Lattice, fst: Fst, failure_arcs: bool) -> np.ndarray:
    """Arcs of `fst` with the input label 0 are taken freely or, as `failure_arcs`, where no other fits."""
    states, rows, source = numbering(0, fst.start), [row(0, 0, 0, 0, 0, 0, 0)][:0], 0
    while source < len(states[0]):
        here, there = states[0][source]
        for free in fst.arcs[fst.offsets[there] : fst.offsets[there + (not failure_arcs)]]:
            if free.ilabel:
                break
            rows.append(row(source, number_of(states, here, free.target + 0), free.olabel, free.weight, 0, 0, 0))
        for arc in lattice.arcs[lattice.offsets[here] : lattice.offsets[here + 1]]:
            state, cost, ends = there, np.float64(arc.graph), arc.target == len(lattice.offsets) - 2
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


@helper
def _step(model: ConstArpa, histories: Numbering, history: int, word: int, nodes: np.ndarray) -> tuple[float, int]:
    """The cost of `word`, and the history after it. A history is a node with the history that it backs off to."""
    word = word if lookup(model, ROOT, word)[0] else model.unknown_word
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
    return cost, history


@kernel
def _compose_ngrams(lattice: Lattice, model: ConstArpa) -> np.ndarray:
    histories, nodes = numbering(ROOT, -1), np.empty(model.order, np.int64)
    states = numbering(0, _step(model, histories, 0, model.start_word, nodes)[1])
    rows, source = [row(0, 0, 0, 0, 0, 0, 0)][:0], 0
    while source < len(states[0]):
        here, history = states[0][source]
        for arc in lattice.arcs[lattice.offsets[here] : lattice.offsets[here + 1]]:
            ends = arc.target == len(lattice.offsets) - 2
            word = model.end_word if ends else arc.word + 0
            cost, following = _step(model, histories, history, word, nodes) if word else (0.0, history)
            if cost < np.inf:
                target = FINAL if ends else number_of(states, arc.target + 0, following)
                rows.append(row(source, target, arc.word, arc.graph + cost, arc.acoustic, arc.begin, arc.end))
        source += 1
    return as_arcs(rows)
