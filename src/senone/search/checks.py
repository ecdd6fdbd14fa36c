"""Whether a graph was built for a model. One that was not would decode to nonsense, with no error."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.hmm.transitions import LEAVES_PHONE, TransitionModel
from senone.lang.symbols import SymbolTable

_SAMPLE = 20_000  # arcs


def check_transitions(fst: Fst, model: TransitionModel, positions: Mapping[int, str], path: Path) -> None:
    if fst.arcs["ilabel"].max(initial=0) > model.num_ids or _share_of_nonsense(fst, model, positions) > 0.02:
        raise SenoneError("was built for another acoustic model", path)


def check_words(fst: Fst, words: SymbolTable, path: Path, words_path: Path) -> None:
    if fst.arcs["olabel"].max(initial=0) > max(words.ids.values(), default=0):
        raise SenoneError(f"lacks words that {path.name} has: it is from another graph", words_path)


def _share_of_nonsense(fst: Fst, model: TransitionModel, positions: Mapping[int, str]) -> float:
    """Among some pairs of consecutive transitions, those that the HMMs or the phones' positions forbid."""
    arcs = fst.arcs[:: 1 + len(fst.arcs) // _SAMPLE]
    arcs = arcs[fst.offsets[arcs["target"] + 1] > fst.offsets[arcs["target"]]]
    first = np.tile(arcs["ilabel"], 2)
    second = fst.arcs["ilabel"][np.concatenate([fst.offsets[arcs["target"]], fst.offsets[arcs["target"] + 1] - 1])]
    moves = (first > 0) & (second > 0) & ~model.is_loop[first] & ~model.is_loop[second]
    first, second = first[moves], second[moves]

    def is_among(ids: np.ndarray, *kinds: str) -> np.ndarray:
        return np.isin(model.phone[ids], [phone for phone, kind in positions.items() if kind in kinds])

    next_state = model.arcs.next_state[first]
    within_phone = (model.phone[first] == model.phone[second]) & (model.hmm_state[second] == next_state)
    positions_fit = is_among(first, "begin", "internal") == is_among(second, "internal", "end")
    next_phone = (model.hmm_state[second] == 0) & positions_fit
    is_allowed = np.where(next_state == LEAVES_PHONE, next_phone, within_phone)
    return np.count_nonzero(~is_allowed) / max(len(first), 1)
