"""Alignments: a transition id for each frame. A state's self-loops come after its forward transition."""

from typing import NamedTuple

import numpy as np

from senone.hmm.transitions import LEAVES_PHONE, TransitionModel
from senone.hmm.tree import Tree


class PhoneSpans(NamedTuple):
    phones: np.ndarray
    bounds: np.ndarray
    """Phone i lasts from frame `bounds[i]` up to `bounds[i + 1]`."""

    def windows(self, width: int, centre: int) -> np.ndarray:
        """Each phone among its neighbours, with 0 past the utterance's ends."""
        padded = np.zeros(len(self.phones) + width - 1, np.int32)
        padded[centre : centre + len(self.phones)] = self.phones
        return padded[np.arange(len(self.phones))[:, None] + np.arange(width)]

    def phone_of_frame(self) -> np.ndarray:
        """The index in `phones` for each frame."""
        return np.repeat(np.arange(len(self.phones)), np.diff(self.bounds))

    def rescaled(self, num_frames: int) -> "PhoneSpans | None":
        """The same phones over `num_frames`, at least one frame each; None if there are too many for that."""
        count = len(self.phones)
        if count > num_frames:
            return None
        steps = np.arange(count + 1)
        ideal = np.rint(self.bounds * (num_frames / self.bounds[-1])).astype(np.int64)
        return PhoneSpans(self.phones, np.maximum.accumulate(ideal - steps).clip(max=num_frames - count) + steps)


def split_phones(alignment: np.ndarray, model: TransitionModel) -> PhoneSpans:
    starts = model.starts_phone[alignment].nonzero()[0]
    return PhoneSpans(model.phone[alignment[starts]], np.concatenate([starts, [len(alignment)]]))


def convert(alignment: np.ndarray, old: TransitionModel, new: TransitionModel, tree: Tree) -> np.ndarray:
    """The same path through the same topology, in the ids of a model with another tree."""
    spans = split_phones(alignment, old)
    states = new.states_of(spans.windows(tree.width, tree.centre), tree)
    new_state = states[spans.phone_of_frame(), old.hmm_state[alignment]]
    return (new.arcs.first_id[new_state] + alignment - old.arcs.first_id[old.state[alignment]]).astype(np.int32)


def is_path(alignment: np.ndarray, model: TransitionModel) -> bool:
    """Whether `alignment` is a way through the model's HMMs, as one made by another model is not."""
    if not len(alignment) or not 0 < alignment.min() <= alignment.max() <= model.num_ids:
        return False
    loops, moves = model.is_loop[alignment], alignment[~model.is_loop[alignment]]
    following = model.arcs.next_state[moves[:-1]]
    return bool(
        not loops[0]
        and (model.arcs.loop_id[alignment[:-1]] == alignment[1:])[loops[1:]].all()
        and (model.hmm_state[moves[1:]] == following.clip(0)).all()
        and (model.phone[moves[1:]] == model.phone[moves[:-1]])[following != LEAVES_PHONE].all()
    )
