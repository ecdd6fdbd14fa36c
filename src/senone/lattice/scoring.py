"""Counting the errors of lattices over a grid of language-model weights and insertion penalties."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

from senone.errors import SenoneError
from senone.lang.symbols import SymbolTable
from senone.lattice.folders import Lattices, utterance_of
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.mbr import consensus
from senone.lattice.paths import best_arcs
from senone.lattice.wer import Errors
from senone.runtime.workers import Workers

Texts = dict[str, str]


def sweep(
    lattices: Lattices, words: SymbolTable, grid: Iterable[Weights], workers: Workers, mbr_beam: float | None = None
) -> dict[Weights, Texts]:
    """What each utterance is heard as at each point of `grid`: by its best path or, given a beam, by least risk."""
    heard: dict[Weights, Texts] = {weights: {} for weights in grid}

    def decide(lattice: Lattice, weights: Weights) -> list[int]:
        if mbr_beam is not None:
            return consensus(lattice.pruned(mbr_beam, weights), weights, improve=True).words.tolist()
        return lattice.arcs["word"][best_arcs(lattice, weights)[0]].tolist()

    def texts(entry: tuple[str, Lattice]) -> tuple[str, list[str]]:
        found = [() if entry[1].is_empty else tuple(decide(entry[1], weights)) for weights in heard]
        spelled = {labels: " ".join(words[label] for label in labels if label) for labels in set(found)}
        return utterance_of(entry[0]), [spelled[labels] for labels in found]

    for name, parts in groupby(workers.map(texts, lattices), lambda result: result[0]):
        for own, pieces in zip(heard.values(), zip(*(found for _, found in parts), strict=True), strict=True):
            own[name] = " ".join(filter(None, pieces)) if len(pieces) > 1 else pieces[0]
    return heard


def errors_over(
    heard: Mapping[Weights, Texts], references: Mapping[str, str], words_of: Callable[[str], Sequence[str]]
) -> dict[Weights, Errors]:
    """Over the utterances that both have."""
    totals = dict.fromkeys(heard, Errors())
    if not (shared := references.keys() & next(iter(heard.values())).keys()):
        raise SenoneError("none of the lattices' utterances has a reference")
    for name in shared:
        said = words_of(references[name])
        errors = {text: Errors.between(said, words_of(text)) for text in {own[name] for own in heard.values()}}
        for weights, own in heard.items():
            totals[weights] += errors[own[name]]
    return totals
