"""The alignment that training starts from, before there is any model."""

from collections.abc import Callable

import numpy as np

from senone.errors import UtteranceError
from senone.graph.hclg import transcript_phones
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.training.dataset import Item, seed_of


def even_alignment(lang: Lang, model: TransitionModel, tree: Tree) -> Callable[[Item], np.ndarray | UtteranceError]:
    """A function that spreads an utterance's HMM states evenly over it.

    Pronunciations are drawn at random. Silence is assumed at both ends and nowhere else.
    """
    pause = lang.phone_list("optional_silence")[:1]

    def spread(item: Item) -> np.ndarray | UtteranceError:
        graph, rng = transcript_phones(lang.lexicon, item.words), np.random.default_rng(seed_of(item.id))
        state, phones, offsets = graph.start, [], graph.offsets.tolist()
        for draw in rng.random(graph.num_states).tolist():
            if not (choices := offsets[state + 1] - offsets[state]):
                break
            phone, _, _, state = graph.arcs[offsets[state] + int(draw * choices)].item()
            phones += [phone] if phone not in (0, *pause) else []
        states = model.states_of(np.array([*pause, *phones, *pause], np.int32)[:, None], tree).ravel()
        states = states[states >= 0]
        if not 0 < len(states) <= item.num_frames:
            return UtteranceError("the audio is too short for the transcript")
        return model.arcs.first_id[states[np.arange(item.num_frames) * len(states) // item.num_frames]]

    return spread
