"""Composition with an FST that has no input epsilons: a lexicon with a grammar or a transcript."""

import numpy as np

from senone.fst.fst import Fst, assemble, edge, first_arc
from senone.fst.pairs import number_of, numbering
from senone.runtime.jit import kernel


@kernel
def compose(left: Fst, right: Fst) -> Fst:
    """`left` must be sorted by output label. With no epsilons on the right, no filter is needed."""
    states = numbering(left.start, right.start)
    finals, edges = [], []
    state = 0
    while state < len(states[0]):
        here, there = states[0][state]
        finals.append(np.float64(left.finals[here] + right.finals[there]))
        begin, end = left.offsets[here], left.offsets[here + 1]
        while begin < end and left.arcs[begin].olabel == 0:
            arc = left.arcs[begin]
            edges.append(edge(state, arc.ilabel, 0, arc.weight, number_of(states, arc.target + 0, there)))
            begin += 1
        for index in range(right.offsets[there], right.offsets[there + 1] if begin < end else 0):
            word = right.arcs[index]
            match = first_arc(left.arcs, begin, end, word.ilabel, True)
            while match < end and left.arcs[match].olabel == word.ilabel:
                arc = left.arcs[match]
                target = number_of(states, arc.target + 0, word.target + 0)
                edges.append(edge(state, arc.ilabel, word.olabel, arc.weight + word.weight, target))
                match += 1
        state += 1
    return assemble(0, finals, edges)
