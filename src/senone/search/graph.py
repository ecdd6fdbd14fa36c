"""A graph laid out for the search."""

from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.runtime.jit import lean_helper, lean_kernel

# Unsigned, so that no kernel allows for an index that counts from the end.
STEP = np.dtype([("pdf", "<u4"), ("weight", "<f4"), ("target", "<u4")], align=True)


class SearchGraph(NamedTuple):
    """Each state's epsilon arcs and its emitting ones lie apart, by weight, with only what the search reads."""

    start: int
    num_pdfs: int
    most_arcs: int
    """Of any one state."""
    finals: np.ndarray
    bounds: np.ndarray
    """uint32: state s has epsilon arcs from `bounds[2s]`, and emitting ones from `bounds[2s+1]` to `bounds[2s+2]`."""
    steps: np.ndarray
    labels: np.ndarray
    """[arcs, 2]: the transition id and the word, in 16 bits where that is enough."""

    @classmethod
    def of(cls, fst: Fst, pdf_of: np.ndarray, costs: np.ndarray | None = None) -> "SearchGraph":
        """`pdf_of` and `costs`, which are added to the weights, are indexed by transition id."""
        bounds = np.empty(2 * fst.num_states + 1, np.uint32)
        is_small = max(len(pdf_of), fst.arcs["olabel"].max(initial=0)) < 1 << 16
        steps, labels = np.empty(len(fst.arcs), STEP), np.empty((len(fst.arcs), 2), np.uint16 if is_small else np.int32)
        costs = np.zeros(len(pdf_of), np.float32) if costs is None else costs
        order = np.empty(np.diff(fst.offsets).max(), STEP)
        num_pdfs = _lay_out(fst, pdf_of, costs, order, bounds, steps, labels)
        if num_pdfs < 0:
            raise SenoneError("the graph has transition ids that the model lacks: it was built for another model")
        return cls(fst.start, num_pdfs, len(order), fst.finals, bounds, steps, labels)


@lean_kernel
def _lay_out(
    fst: Fst,
    pdf_of: np.ndarray,
    costs: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    labels: np.ndarray,
) -> int:
    position = num_pdfs = 0
    for half in range(2 * len(fst.finals)):
        bounds[half], count = position, 0
        for index in range(fst.offsets[half // 2], fst.offsets[half // 2 + 1]):
            arc = fst.arcs[index]
            if arc.ilabel >= len(pdf_of):
                return -1
            if (arc.ilabel > 0) == half % 2:
                order[count].weight = arc.weight + costs[arc.ilabel]
                order[count].target = index
                count += 1
        _sort(order[:count])
        for entry in order[:count]:
            arc, step = fst.arcs[entry.target], steps[position]
            step.pdf, step.weight, step.target = pdf_of[arc.ilabel], entry.weight, arc.target
            labels[position, 0], labels[position, 1] = arc.ilabel, arc.olabel
            num_pdfs, position = max(num_pdfs, pdf_of[arc.ilabel] + 1), position + 1
    bounds[-1] = position
    return num_pdfs


@lean_helper
def _sort(entries: np.ndarray) -> None:
    """Shell's sort: most states have two or three arcs, but one may have a vocabulary's.

    Ties keep their order, so that of two homophones with one cost the first wins, as it does in Kaldi.
    """
    gap = len(entries)
    while gap > 1:
        gap = gap // 3 + 1
        for last in range(gap, len(entries)):
            weight, target, place = entries[last].weight, entries[last].target, last
            while place >= gap and (entries[place - gap].weight, entries[place - gap].target) > (weight, target):
                entries[place].weight, entries[place].target = entries[place - gap].weight, entries[place - gap].target
                place -= gap
            entries[place].weight, entries[place].target = weight, target
