"""The graphs of LF-MMI. All are acceptors without epsilons whose labels are pdfs plus one."""

from typing import NamedTuple

import numpy as np

from senone.fst.compose import compose
from senone.fst.fst import Fst, assemble, edge, from_columns
from senone.fst.pairs import number_of, numbering
from senone.graph.expansion import add_self_loops, expand_phones
from senone.hmm.alignment import PhoneSpans
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.runtime.jit import kernel


def denominator_graph(phone_lm: Fst, tree: Tree, model: TransitionModel) -> Fst:
    """All that could be said, weighted by the phone LM."""
    from senone.fst.algorithms import compact

    graph = add_self_loops(expand_phones(phone_lm, tree, model), model.arcs.loop_id, len(phone_lm.arcs))
    ids = graph.arcs["ilabel"]
    labels = model.pdf[ids] + 1
    return compact(graph.with_arcs(ilabel=labels, olabel=labels, weight=graph.arcs["weight"] + model.costs(1, 1)[ids]))


def normalization_graph(denominator: Fst, initial: np.ndarray) -> Fst:
    """The denominator as a chunk meets it: starting anywhere, by the `initial` probabilities, and ending anywhere."""
    arcs, sources, start = denominator.arcs, denominator.sources, denominator.num_states
    entries, which = np.unique(arcs["ilabel"].astype(np.int64) * start + arcs["target"], return_inverse=True)
    weights = -np.log(np.bincount(which, initial[sources] * np.exp(-arcs["weight"].astype(float))) + 1e-300)
    labels, targets = np.divmod(entries, start)
    old = sources, arcs["ilabel"], arcs["olabel"], arcs["weight"], arcs["target"]
    new = np.full(len(entries), start), labels, labels, weights, targets
    return from_columns(start, np.zeros(start + 1), *map(np.concatenate, zip(old, new, strict=True))).sorted_by(
        "olabel"
    )


class Supervision(NamedTuple):
    """An utterance's phones, each with the output frames that it may take."""

    pdfs: np.ndarray
    """int32 [phones, 2]: for the phone's first frame and for its others."""
    windows: np.ndarray
    """int32 [phones, 2]: its earliest frame, and one past its latest."""

    @property
    def num_frames(self) -> int:
        return int(self.windows[-1, 1])

    @classmethod
    def of(cls, spans: PhoneSpans, tree: Tree, subsampling: int, left: float, right: float) -> "Supervision | None":
        """From phones at the input's frame rate, each allowed `left` frames early and `right` late.

        None where there are more phones than output frames.
        """
        total = -(-int(spans.bounds[-1]) // subsampling)
        tight = spans.rescaled(total)
        if tight is None:
            return None
        earliest = np.minimum(np.ceil((spans.bounds[:-1] - left) / subsampling), tight.bounds[:-1])
        latest = np.maximum(np.ceil((spans.bounds[1:] + right) / subsampling), tight.bounds[1:])
        classes = np.tile(np.arange(2, dtype=np.int32), (len(spans.phones), 1))
        pdfs = tree.pdfs(spans.windows(tree.width, tree.centre), classes)
        return cls(pdfs, np.column_stack([earliest, latest]).clip(0, total).astype(np.int32))

    def numerator(self, first: int, count: int, normalization: Fst) -> Fst:
        """The paths through `count` frames from `first`, weighted as in the denominator, with states in order of time.

        They are some of the denominator's paths, so the objective is never above zero.
        """
        return compose(normalization, _unroll(self.pdfs, self.windows, first, first + count))


@kernel
def _unroll(pdfs: np.ndarray, windows: np.ndarray, begin: int, end: int) -> Fst:
    anywhere, last = -2, len(pdfs) - 1
    states = numbering(begin, anywhere if begin else -1)  # (the next frame, the phone of the frame before it)
    finals, edges = [], []
    state = 0
    while state < len(states[0]):
        frame, before = states[0][state]
        finals.append(0.0 if frame == end and (before == last or end < windows[last, 1]) else np.inf)
        for previous in range(len(pdfs)) if before == anywhere else range(before, before + 1):
            if frame == end or (before == anywhere and not windows[previous, 0] < frame <= windows[previous, 1]):
                continue
            for phone in range(max(previous, 0), min(previous + 1, last) + 1):
                if windows[phone, 0] <= frame < windows[phone, 1]:
                    label = pdfs[phone, int(phone == previous)] + 1
                    edges.append(edge(state, label, label, 0, number_of(states, frame + 1, phone)))
        state += 1
    return assemble(0, finals, edges)
