"""The transition model: the numbering of HMM transitions that graphs and alignments are labelled with.

A transition state is a (phone, HMM state, forward pdf, self-loop pdf). Each of its transitions has a
transition id, counted from 1.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.hmm.topology import Topology
from senone.hmm.tree import PDF_CLASS, Tree, descend
from senone.io.kaldi import Reader, Writer
from senone.runtime.bisection import index_of
from senone.runtime.jit import lean_helper, lean_kernel

LEAVES_PHONE = -1
_PDF_BITS = 20


class Arcs(NamedTuple):
    """What kernels need to lay HMMs into a graph."""

    first_id: np.ndarray
    """By transition state; the ids of state s run up to `first_id[s + 1]`."""
    next_state: np.ndarray
    """By transition id: the HMM state that it leads to, or `LEAVES_PHONE`."""
    loop_id: np.ndarray
    """By transition id: the self-loop of its transition state, or 0."""


class TransitionModel:
    """`phone`, `pdf`, `state` and the like are arrays indexed by transition id."""

    def __init__(self, topology: Topology, tuples: np.ndarray, log_probs: np.ndarray | None = None):
        self.topology, self.tuples = topology, tuples
        rows = [(0, 0, 0, 1.0)]
        for state, (phone, index) in enumerate(tuples[:, :2].tolist()):
            hmm = topology.hmms[phone]
            rows += [(state, t if t < len(hmm) else LEAVES_PHONE, t == index, p) for t, p in hmm[index].transitions]
        table = np.array(rows)
        self.state, next_state = table[:, :2].T.astype(np.int32, order="C")
        self.is_loop = table[:, 2] > 0
        self.log_probs = np.log(table[:, 3]).astype(np.float32) if log_probs is None else log_probs
        self.phone, self.hmm_state, forward_pdf, loop_pdf = tuples[self.state].T.copy()
        self.pdf = np.where(self.is_loop, loop_pdf, forward_pdf)
        self.phone[0], self.pdf[0] = 0, -1  # id 0 is epsilon in a graph, and marks an unaligned frame
        loops = np.zeros(len(tuples), np.int32)
        loops[self.state[self.is_loop]] = np.flatnonzero(self.is_loop)
        first_id = 1 + np.searchsorted(self.state[1:], np.arange(len(tuples) + 1))
        loop_id = loops[self.state]
        loop_id[0] = 0
        self.arcs = Arcs(first_id, next_state, loop_id)

    @classmethod
    def build(cls, topology: Topology, tree: Tree) -> "TransitionModel":
        """Number every transition state that `tree` can give."""
        anything = dict.fromkeys(range(tree.width), frozenset([0, *topology.hmms]))
        tuples = set()
        for phone, hmm in topology.hmms.items():
            for index, state in enumerate(hmm):
                start = anything | {
                    tree.centre: frozenset([phone]),
                    PDF_CLASS: frozenset([state.forward_class]),
                }
                for forward, possible in tree.leaves(start):
                    loops = [forward]
                    if state.loop_class != state.forward_class:
                        loops = [pdf for pdf, _ in tree.leaves(possible | {PDF_CLASS: frozenset([state.loop_class])})]
                    tuples |= {(phone, index, forward, loop) for loop in loops}
        return cls(topology, np.array(sorted(tuples), np.int32))

    @property
    def num_ids(self) -> int:
        return len(self.state) - 1

    @property
    def num_pdfs(self) -> int:
        return int(self.tuples[:, 2:].max()) + 1

    @cached_property
    def classes(self) -> np.ndarray:
        """[phone, HMM state, (forward, self-loop)]: the pdf classes, and -1 where there is no such state."""
        hmms = self.topology.hmms
        table = np.full((max(hmms) + 1, max(map(len, hmms.values())), 2), -1, np.int32)
        for phone, hmm in hmms.items():
            table[phone, : len(hmm)] = [state[:2] for state in hmm]
        return table

    @cached_property
    def starts_phone(self) -> np.ndarray:
        """By transition id. No HMM returns to its state 0, and self-loops come after forward transitions."""
        return (self.hmm_state == 0) & ~self.is_loop & (self.phone > 0)

    @cached_property
    def _keys(self) -> np.ndarray:
        keys = np.empty(len(self.tuples), np.int64)
        _pack_all(self.tuples, keys)
        return keys

    def states_of(self, windows: np.ndarray, tree: Tree) -> np.ndarray:
        """[window, HMM state]: the transition states of each phone in its context, or -1 past its last."""
        states = np.empty((len(windows), self.classes.shape[1]), np.int64)
        if phone := _find_states(*tree.flat, windows, tree.centre, self.classes, self._keys, states):
            if phone >= len(self.classes):
                raise SenoneError(f"the model has no phone {phone}: the lexicon is from another model")
            raise SenoneError("the tree, the model and the phone set do not belong together")
        return states

    def weights_of(self, silence_phones: Sequence[int], silence_weight: float) -> np.ndarray:
        """By transition id: 1 for speech, `silence_weight` for silence, and 0 for no transition."""
        weights = np.where(np.isin(self.phone, silence_phones), silence_weight, 1).astype(np.float32)
        weights[0] = 0
        return weights

    def costs(self, transition_scale: float, self_loop_scale: float) -> np.ndarray:
        """Each transition's cost. One scale is for whether to stay in a state, the other for where to go."""
        stay = np.where(self.arcs.loop_id > 0, np.exp(self.log_probs[self.arcs.loop_id], dtype=float), 0)
        leave = np.log1p(-stay.clip(max=1 - 1e-10))
        forward = transition_scale * (self.log_probs - leave) + self_loop_scale * leave
        return -np.where(self.is_loop, self_loop_scale * self.log_probs, forward).astype(np.float32)

    def reestimated(self, counts: np.ndarray, floor: float = 0.01, min_count: float = 5) -> "TransitionModel":
        """With probabilities from `counts` of each id, in the states that were seen often enough."""
        state, counts = self.state[1:], counts[1:]
        totals = np.bincount(state, counts)[state]
        probs = np.maximum(counts / np.maximum(totals, 1e-10), floor)
        probs /= np.bincount(state, probs)[state]
        log_probs = self.log_probs.copy()
        log_probs[1:] = np.where(totals >= min_count, np.log(probs), log_probs[1:])
        return TransitionModel(self.topology, self.tuples, log_probs)

    @classmethod
    def read(cls, reader: Reader) -> "TransitionModel":
        topology = Topology.read(reader.expect("<TransitionModel>"))
        kind = reader.token()
        reader.check(kind in ("<Triples>", "<Tuples>"), f"expected <Triples> or <Tuples>, found {kind[:20]!r}")
        columns = [0, 1, 2, 2] if kind == "<Triples>" else [0, 1, 2, 3]
        tuples = reader.integer_rows(reader.count(), columns[-1] + 1)[:, columns]
        reader.expect("</" + kind[1:], "<LogProbs>")
        log_probs = reader.vector()
        reader.expect("</LogProbs>", "</TransitionModel>")
        reader.check(len(tuples) and tuples.min() >= 0 and tuples.max() < 1 << _PDF_BITS, "a pdf is out of range")
        model = cls(topology, np.ascontiguousarray(tuples), log_probs)
        sound = len(log_probs) == len(model.state) and np.isfinite(log_probs).all() and log_probs.max() < 1
        reader.check(sound and (np.diff(model._keys) > 0).all(), "the transition model is damaged")
        return model

    def write(self, out: Writer) -> None:
        self.topology.write(out.token("<TransitionModel>").newline())
        kind, columns = ("Tuples", 4) if self.topology.has_loop_pdfs else ("Triples", 3)
        out.token(f"<{kind}>").integer(len(self.tuples)).newline().integer_rows(self.tuples[:, :columns])
        out.token(f"</{kind}>").newline().token("<LogProbs>").newline().array(self.log_probs)
        out.token("</LogProbs>").newline().token("</TransitionModel>").newline()


@lean_helper
def _pack(phone: int, state: int, forward: int, loop: int) -> int:
    return (((phone + 0) << 8 | state) << _PDF_BITS | forward) << _PDF_BITS | loop


@lean_kernel
def _pack_all(tuples: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(tuples)):
        keys[row] = _pack(tuples[row, 0], tuples[row, 1], tuples[row, 2], tuples[row, 3])


@lean_kernel
def _find_states(
    asked: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    windows: np.ndarray,
    centre: int,
    classes: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill `out` with the states of each window. Returns a phone for which that fails, or 0."""
    for row in range(len(windows)):
        window, phone = windows[row], windows[row, centre]
        if phone >= len(classes) or (phone and classes[phone, 0, 0] < 0):
            return phone
        for state in range(classes.shape[1]):
            out[row, state] = -1
            forward, loop = classes[phone, state]
            if forward >= 0:
                pdf = descend(asked, offsets, targets, window, forward)
                loop_pdf = pdf if loop == forward else descend(asked, offsets, targets, window, loop)
                out[row, state] = index_of(keys, 0, len(keys), _pack(phone, state, pdf, loop_pdf))
                if out[row, state] < 0:
                    return phone
    return 0
