"""Lattices as alignments: every likely way to say each transcript, for chain training to choose among."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from senone.corpus.splitting import split_speakers
from senone.errors import UtteranceError
from senone.gmm.model import GmmModel
from senone.hmm.alignment import split_phones
from senone.hmm.phone_graph import PhoneGraph
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import read_object
from senone.lattice.folders import lattice_files, read_lattices, write_lattices
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.paths import best_path
from senone.lattice.recutting import by_phones
from senone.runtime.workers import Workers
from senone.search.forced import ForcedAligner
from senone.search.scorers import gmm_scorer
from senone.training.dataset import Item
from senone.training.gmm_options import AlignLatticeOptions
from senone.training.gmm_stages import Rung
from senone.training.shards import Shard


def lattice_maker(
    rung: Rung, model: GmmModel, options: AlignLatticeOptions
) -> Callable[[Shard], dict[str, Lattice | UtteranceError]]:
    """For the frames of a shard as they are."""
    mixtures = rung.boosted(model, model.mixtures, options)
    aligner = ForcedAligner(rung.lang.lexicon, model.tree, model.transitions, options.alignment())

    def lattice(item: Item, frames: np.ndarray) -> Lattice | UtteranceError:
        try:
            scorer = gmm_scorer(mixtures, frames)
            return aligner.lattice(aligner.graph(item.words), scorer, options.final_beam, options.max_active)
        except UtteranceError as error:
            return error

    return lambda shard: {i.id: lattice(i, own) for i, own in zip(shard.data.items, shard.utterances(), strict=True)}


def align_fmllr_lats(rung: Rung, source: Path, options: AlignLatticeOptions) -> None:
    """Each utterance's alignment is the best path of its lattice."""
    model, corpus = rung.read_model(source), rung.corpus
    rung.adapt(model, options)
    weights, speakers = Weights(options.alignment().acoustic_scale), corpus.data.speakers()
    made = corpus.workers.map(lattice_maker(rung, model, options), corpus.shards)
    outcomes = (pair for lattices in made for pair in lattices.items())
    rung.failed = {}

    def job(names: list[str]) -> Iterator[tuple[str, Lattice]]:
        for key, lattice in islice(outcomes, sum(len(speakers[name]) for name in names)):
            if isinstance(lattice, UtteranceError):
                rung.failed[key] = str(lattice)
            else:
                put(key, best_path(lattice, weights).alignment)
                yield key, lattice

    with corpus.new_alignment() as put:
        write_lattices(rung.out, map(job, split_speakers(speakers, rung.num_jobs)))
    rung.write(model)


def phone_graph(lattice: Lattice, model: TransitionModel, acoustic_scale: float = 0.1) -> PhoneGraph:
    """Its sequences of phones without their costs. States with the same future are one, whatever their times."""
    phones = by_phones(lattice, model)
    arcs, times = phones.arcs, phones.times().tolist()
    rows = list(zip(*(arcs[name].tolist() for name in ("source", "target", "word")), strict=True))
    futures: dict[frozenset[tuple[int, int]], int] = {}
    classes, offsets = [0] * phones.num_states, phones.offsets.tolist()
    for state in reversed(range(phones.num_states)):
        leaving = rows[offsets[state] : offsets[state + 1]]
        future = frozenset((phone, classes[target]) for _, target, phone in leaving if phone)
        classes[state] = futures.setdefault(future, len(futures))
    spans: dict[tuple[int, int, int], tuple[int, int]] = {}
    for source, target, phone in rows:
        if phone:
            key = classes[0] - classes[source], classes[0] - classes[target], phone
            first, end = spans.get(key, (times[source], times[target]))
            spans[key] = min(first, times[source]), max(end, times[target])
    best = split_phones(best_path(lattice, Weights(acoustic_scale)).alignment, model)
    return PhoneGraph(best, np.array([(*key, *span) for key, span in spans.items()], np.int32))


def read_phone_graphs(folder: Path, model: Path, workers: Workers) -> Iterator[tuple[str, PhoneGraph]]:
    transitions, lattices = read_object(model, TransitionModel.read), read_lattices(*lattice_files(folder))
    return workers.map(lambda entry: (entry[0], phone_graph(entry[1], transitions)), lattices)
