"""A graph laid out for the search."""

from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.runtime.jit import kernel

STEP = np.dtype([("pdf", "<i4"), ("weight", "<f4"), ("target", "<i4")], align=True)


class SearchGraph(NamedTuple):
    """Each state's epsilon arcs lie apart from its emitting ones, and arcs carry only what the inner loop reads."""

    start: int
    num_pdfs: int
    finals: np.ndarray
    bounds: np.ndarray
    """uint32: state s has epsilon arcs from `bounds[2s]`, and emitting ones from `bounds[2s+1]` to `bounds[2s+2]`."""
    steps: np.ndarray
    labels: np.ndarray
    """int32 [arcs, 2]: the transition id and the word."""

    @classmethod
    def of(cls, fst: Fst, pdf_of: np.ndarray, costs: np.ndarray | None = None) -> "SearchGraph":
        """`pdf_of` and `costs`, which are added to the weights, are indexed by transition id."""
        bounds = np.empty(2 * fst.num_states + 1, np.uint32)
        steps, labels = np.empty(len(fst.arcs), STEP), np.empty((len(fst.arcs), 2), np.int32)
        costs = np.zeros(len(pdf_of), np.float32) if costs is None else costs
        num_pdfs = _lay_out(fst, pdf_of, costs, bounds, steps, labels)
        if num_pdfs < 0:
            raise SenoneError("the graph has transition ids that the model lacks: it was built for another model")
        return cls(fst.start, num_pdfs, fst.finals, bounds, steps, labels)


@kernel
def _lay_out(
    fst: Fst, pdf_of: np.ndarray, costs: np.ndarray, bounds: np.ndarray, steps: np.ndarray, labels: np.ndarray
) -> int:
    position = num_pdfs = 0
    for half in range(2 * len(fst.finals)):
        bounds[half] = position
        for index in range(fst.offsets[half // 2], fst.offsets[half // 2 + 1]):
            arc = fst.arcs[index]
            if arc.ilabel >= len(pdf_of):
                return -1
            if (arc.ilabel > 0) == half % 2:
                step = steps[position]
                step.pdf, step.weight, step.target = (
                    pdf_of[arc.ilabel],
                    arc.weight + costs[arc.ilabel],
                    arc.target,
                )
                labels[position, 0], labels[position, 1] = arc.ilabel, arc.olabel
                num_pdfs = max(num_pdfs, step.pdf + 1)
                position += 1
    bounds[-1] = position
    return num_pdfs
