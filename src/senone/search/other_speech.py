"""A rival for a small graph: any phones in any order, at a cost for each, which wins where the graph's words don't fit.

It is made from the transition model alone, as many models come without their tree. So each phone may have the pdfs
of any of its contexts.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from senone.fst.fst import Edge, Fst, with_edges
from senone.graph.hclg import usual_self_loop_scale
from senone.hmm.transitions import LEAVES_PHONE, TransitionModel
from senone.search.graph import SearchGraph

_CHAIN_PHONE_COST, _PHONE_COST = 4.5, 5.0
_ENTRY_COST = 4.0


class OtherSpeech:
    """To all that reads an alignment, a stretch of it between pauses is one word of one `phone`."""

    def __init__(self, model: TransitionModel, silences: Sequence[int], positions: Mapping[int, str], word: int):
        self._model, self._silences, self._word = model, silences, word
        self._costs = model.costs(1, usual_self_loop_scale(model))
        self._is_speech = (model.phone > 0) & ~np.isin(model.phone, silences)
        alone = np.isin(model.phone, [phone for phone, position in positions.items() if position == "singleton"])
        self._first = int(np.argmax(model.starts_phone * self._is_speech * (1 + alone)))
        self.phone = int(model.phone[self._first])

    def beside(self, fst: Fst) -> SearchGraph:
        """`fst`, where other speech can follow any end, and the start can follow that."""
        model, size = self._model, len(self._model.pdf)
        entry, talking, paused = range(fst.num_states, fst.num_states + 3)
        pauses = np.intersect1d(model.phone[fst.arcs["ilabel"]], self._silences)
        speech, free = self._any_phone(self._is_speech, talking, talking, paused + 1)
        pause, _ = self._any_phone(np.isin(model.phone, pauses), talking, paused, free)
        speech[speech[:, 0] == talking, 3] += _CHAIN_PHONE_COST if model.topology.is_chain else _PHONE_COST
        # Two more sets of transition ids have the pdfs of the true ones, and are shown as the stand-in's.
        opening = speech[speech[:, 0] == talking] + (entry - talking, size, self._word, 0, 0)
        speech[speech[:, 1] > 0, 1] += 2 * size
        shown = np.r_[:size, np.full(size, self._first), np.full(size, model.arcs.loop_id[self._first])]

        ends = np.flatnonzero(fst.finals < np.inf).tolist()
        links: list[Edge] = [(end, 0, 0, fst.finals[end] + _ENTRY_COST, entry) for end in ends]
        links += [(paused, 0, 0, 0, entry), (talking, 0, 0, 0, fst.start), (paused, 0, 0, 0, fst.start)]
        graph = SearchGraph.of(with_edges(fst, np.concatenate([opening, speech, pause, links])), np.tile(model.pdf, 3))
        graph.labels[:, 0] = shown[graph.labels[:, 0]]
        return graph

    def _any_phone(self, wanted: np.ndarray, source: int, target: int, free: int) -> tuple[np.ndarray, int]:
        """Rows of edges through any one phone, with new states from `free` on, and the next free state."""
        model, (_, next_state, loop_id) = self._model, self._model.arcs
        # A phone's variants, by stress and position, share pdfs, and so are known by their lowest.
        family = np.full(model.phone.max() + 1, model.num_pdfs)
        np.minimum.at(family, model.phone, model.pdf)
        ids = np.flatnonzero(wanted & ~model.is_loop)
        places = family[model.phone[ids]] * model.classes.shape[1] + free
        sources = np.where(model.hmm_state[ids] > 0, places + model.hmm_state[ids], source)
        targets = np.where(next_state[ids] == LEAVES_PHONE, target, places + next_state[ids])
        free = max(free - 1, sources.max(initial=0), targets.max(initial=0)) + 1
        _, leaders, loops = np.unique((targets << 32) + model.pdf[loop_id[ids]], return_index=True, return_inverse=True)
        _, kept = np.unique((sources << 44) + (loops << 20) + model.pdf[ids], return_index=True)
        states, repeats = free + np.arange(len(leaders)), loop_id[ids[leaders]]
        kinds = (
            (sources[kept], ids[kept], 0, self._costs[ids[kept]], states[loops[kept]]),
            (states[repeats > 0], repeats[repeats > 0], 0, self._costs[repeats[repeats > 0]], states[repeats > 0]),
            (states, 0, 0, 0, targets[leaders]),
        )
        return np.concatenate([np.column_stack(np.broadcast_arrays(*kind)) for kind in kinds]), free + len(states)
