"""The graphs of LF-MMI. All are acceptors without epsilons whose labels are pdfs plus one."""

from typing import NamedTuple

import numpy as np

from senone.fst.compose import compose
from senone.fst.fst import Fst, assemble, edge, from_columns
from senone.fst.pairs import number_of, numbering
from senone.graph.expansion import add_self_loops, expand_phones
from senone.hmm.alignment import PhoneSpans
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.kaldi import Reader, Writer
from senone.runtime.jit import helper, kernel


def denominator_graph(phone_lm: Fst, tree: Tree, model: TransitionModel) -> Fst:
    """All that could be said, weighted by the phone LM."""
    from senone.fst.compaction import compact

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
    columns = map(np.concatenate, zip(old, new, strict=True))
    return from_columns(start, np.zeros(start + 1), *columns).sorted_by("olabel")


class Supervision(NamedTuple):
    """An utterance's possible phones in their contexts, at the times of its alignment. All are int32."""

    pdfs: np.ndarray
    """[phones, 2]: for the phone's first frame and for its others."""
    times: np.ndarray
    """[phones, 2]: its earliest frame, and one past its latest."""
    offsets: np.ndarray
    followers: np.ndarray
    """Phone i can be followed by `followers[offsets[i] : offsets[i + 1]]`. A last range holds those that come first."""
    bounds: np.ndarray
    """Of the phones on the best path."""

    @classmethod
    def of(cls, phones: PhoneGraph, tree: Tree) -> "Supervision":
        arcs, contexts, followers = phones.in_context(tree.width, tree.centre)
        pdfs = tree.pdfs(contexts, np.tile(np.arange(2, dtype=np.int32), (len(arcs), 1)))
        offsets, listed = np.cumsum([0, *map(len, followers)]), np.concatenate(followers)
        parts = pdfs, phones.arcs[arcs, 3:], offsets, listed, phones.best.bounds
        return cls(*(part.astype(np.int32) for part in parts))

    @classmethod
    def read(cls, reader: Reader) -> "Supervision":
        pdfs, times, *others = (reader.integers() for _ in cls._fields)
        return cls(pdfs.reshape(-1, 2), times.reshape(-1, 2), *others)

    def write(self, out: Writer) -> None:
        for part in self:
            out.integers(part.ravel())

    @property
    def fewest_frames(self) -> int:
        return len(self.bounds) - 1

    def stretched(self, num_inputs: int, subsampling: int, left: float, right: float) -> "Supervision":
        """At the output's frames, for `num_inputs` input frames. Phones may be `left` of those early and `right` late.

        There must be `fewest_frames` output frames.
        """
        total, length = -(-num_inputs // subsampling), self.bounds[-1]
        tight = PhoneSpans(self.bounds[1:], self.bounds).rescaled(total)
        assert tight is not None
        loose = np.ceil((np.rint(self.times * (num_inputs / length)) + np.array([-left, right])) / subsampling)
        needed = np.rint(np.interp(self.times, self.bounds, tight.bounds))  # so that the best path always fits
        windows = np.column_stack([np.minimum(loose, needed)[:, 0], np.maximum(loose, needed)[:, 1]])
        return self._replace(times=windows.clip(0, total).astype(np.int32), bounds=tight.bounds)

    def numerator(self, first: int, count: int, normalization: Fst) -> Fst:
        """The paths through `count` frames from `first`, weighted as in the denominator, with states in order of time.

        They are some of the denominator's paths, each once, so the objective is never above zero.
        """
        return compose(normalization, _unroll(*self[:4], int(self.bounds[-1]), first, first + count))


@helper
def _insert(moves: list[tuple[int, int]], move: tuple[int, int]) -> None:
    """Into a short sorted list, unless it is there."""
    if move not in moves:
        moves.append(move)
        for place in range(len(moves) - 1, 0, -1):
            if moves[place - 1] > move:
                moves[place], moves[place - 1] = moves[place - 1], move


@kernel
def _unroll(
    pdfs: np.ndarray, windows: np.ndarray, offsets: np.ndarray, followers: np.ndarray, total: int, begin: int, end: int
) -> Fst:
    """A state is the next frame, with the set of phones that the frame before it may have been in."""
    start, sets = len(pdfs), numbering(-1, -1)  # (a phone, the set of the others); number 0 is the empty set
    members = 0 if begin else number_of(sets, start, 0)
    for phone in range(len(pdfs) if begin else 0):
        if windows[phone, 0] < begin <= windows[phone, 1]:
            members = number_of(sets, phone, members)
    states, moves = numbering(begin, members), [(0, 0)]
    finals, edges = [0.0][:0], [edge(0, 0, 0, 0, 0)][:0]
    state = 0
    while state < len(states[0]):
        frame, members = states[0][state]
        moves.clear()
        finals.append(0.0 if frame == end < total else np.inf)
        while members:
            previous, members = sets[0][members]
            if frame == end:
                finals[-1] = 0.0 if offsets[previous] == offsets[previous + 1] else finals[-1]
                continue
            if previous != start and frame < windows[previous, 1]:
                _insert(moves, (pdfs[previous, 1] + 1, previous))
            for phone in followers[offsets[previous] : offsets[previous + 1]]:
                if windows[phone, 0] <= frame < windows[phone, 1]:
                    _insert(moves, (pdfs[phone, 0] + 1, phone + 0))
        for index, (label, phone) in enumerate(moves):
            members = number_of(sets, phone, members)
            if index + 1 == len(moves) or moves[index + 1][0] != label:
                edges.append(edge(state, label, label, 0, number_of(states, frame + 1, members)))
                members = 0
        state += 1
    return assemble(0, finals, edges)
