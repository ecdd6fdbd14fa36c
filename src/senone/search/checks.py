"""Whether a graph was built for a model. One that was not would decode to nonsense, with no error."""

from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.hmm.transitions import TransitionModel
from senone.lang.symbols import SymbolTable

_SAMPLE = 100_000  # arcs


def check_graph(fst: Fst, model: TransitionModel, words: SymbolTable, folder: Path) -> None:
    """Besides the labels' range: arcs that loop must mostly be self-loops of the model's HMMs too."""
    arcs = fst.arcs[:_SAMPLE]
    sources = np.searchsorted(fst.offsets, np.arange(len(arcs)), "right") - 1
    looping = arcs["ilabel"][(arcs["target"] == sources) & (arcs["ilabel"] > 0)]
    if fst.arcs["ilabel"].max(initial=0) > model.num_ids or model.is_loop[looping].sum() < 0.9 * len(looping):
        raise SenoneError("was built for another acoustic model", folder / "HCLG.fst")
    if fst.arcs["olabel"].max(initial=0) > max(words.ids.values(), default=0):
        raise SenoneError("lacks words that HCLG.fst has: it is from another graph", folder / "words.txt")
