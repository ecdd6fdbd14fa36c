"""Taking out arcs that no path needs. States keep their numbers, though some can no longer be reached."""

import numpy as np

from senone.fst.fst import Fst


def with_only(fst: Fst, kept: np.ndarray) -> Fst:
    """Without the arcs at which `kept` is false."""
    return fst._replace(offsets=np.append(0, np.cumsum(kept))[fst.offsets], arcs=fst.arcs.compress(kept))


def without_dead_ends(fst: Fst) -> Fst:
    """Without the arcs from which no path can end at a finite cost."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    fst, end = with_only(fst, fst.arcs["weight"] < np.inf), fst.num_states
    finals = np.flatnonzero(fst.finals < np.inf).astype(np.int32)
    sources, targets = np.append(fst.sources, finals), np.append(fst.arcs["target"], np.full_like(finals, end))
    backwards = csr_array((np.ones(len(sources), bool), (targets, sources)), (end + 1, end + 1))
    can_end = np.zeros(end + 1, bool)
    can_end[breadth_first_order(backwards, end, return_predecessors=False)] = True
    return with_only(fst, can_end[fst.arcs["target"]])


def without_detours(fst: Fst) -> Fst:
    """Lead arcs past each state whose one way on is an arc with no labels."""
    states = np.flatnonzero((np.diff(fst.offsets) == 1) & (fst.finals == np.inf))
    onward = fst.arcs[fst.offsets[states]]
    idle = (onward["ilabel"] == 0) & (onward["olabel"] == 0)
    beyond, costs = np.arange(fst.num_states, dtype=np.int32), np.zeros(fst.num_states, np.float32)
    beyond[states[idle]], costs[states[idle]] = onward["target"][idle], onward["weight"][idle]
    targets = fst.arcs["target"]
    return fst.with_arcs(weight=fst.arcs["weight"] + costs[targets], target=beyond[targets])
