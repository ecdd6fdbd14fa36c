"""Lattices as alignments: every likely way to say each transcript, for chain training to choose among."""

from collections.abc import Iterator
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
from senone.search.forced import ForcedAligner
from senone.search.scorers import gmm_scorer
from senone.training.dataset import Item
from senone.training.gmm_options import AlignLatticeOptions
from senone.training.gmm_stages import Rung


def write_alignment_lattices(rung: Rung, model: GmmModel, options: AlignLatticeOptions) -> None:
    """Of the rung's frames as they are. Each utterance's alignment becomes the best path of its lattice."""
    corpus, mixtures, scales = rung.corpus, rung.boosted(model, model.mixtures, options), options.alignment()
    aligner, speakers = ForcedAligner(rung.lang.lexicon, model.tree, model.transitions, scales), corpus.data.speakers()
    rung.failed = {}

    def lattice(item: Item) -> tuple[str, Lattice] | None:
        span = corpus.span(item)
        try:
            scorer = gmm_scorer(mixtures, corpus.frames[span])
            found = aligner.lattice(aligner.graph(item.words), scorer, options.final_beam, options.max_active)
        except UtteranceError as error:
            corpus.alignment[span], rung.failed[item.id] = 0, str(error)
            return None
        corpus.alignment[span] = best_path(found, Weights(scales.acoustic_scale)).alignment
        return item.id, found

    jobs = ([item for name in names for item in speakers[name]] for names in split_speakers(speakers, rung.num_jobs))
    write_lattices(rung.out, (filter(None, corpus.workers.map(lattice, items)) for items in jobs))


def align_fmllr_lats(rung: Rung, source: Path, options: AlignLatticeOptions) -> None:
    model = rung.read_model(source)
    rung.adapt(model, options)
    write_alignment_lattices(rung, model, options)
    rung.write(model)


def phone_graph(lattice: Lattice, model: TransitionModel, acoustic_scale: float = 0.1) -> PhoneGraph:
    """Its sequences of phones without their costs. States with the same future are one, whatever their times."""
    phones = by_phones(lattice, model)
    arcs, times = phones.arcs, phones.times().tolist()
    rows = list(zip(*(arcs[name].tolist() for name in ("source", "target", "word")), strict=True))
    futures, classes, offsets = (
        dict[frozenset[tuple[int, int]], int](),
        [0] * phones.num_states,
        phones.offsets.tolist(),
    )
    for state in range(phones.num_states - 1, -1, -1):
        future = frozenset(
            (phone, classes[target]) for _, target, phone in rows[offsets[state] : offsets[state + 1]] if phone
        )
        classes[state] = futures.setdefault(future, len(futures))
    spans: dict[tuple[int, int, int], tuple[int, int]] = {}
    for source, target, phone in rows:
        if phone:
            key = classes[0] - classes[source], classes[0] - classes[target], phone
            first, end = spans.get(key, (times[source], times[target]))
            spans[key] = min(first, times[source]), max(end, times[target])
    best = split_phones(best_path(lattice, Weights(acoustic_scale)).alignment, model)
    return PhoneGraph(best, np.array([(*key, *span) for key, span in spans.items()], np.int32))


def read_phone_graphs(folder: Path, model: Path) -> Iterator[tuple[str, PhoneGraph]]:
    transitions = read_object(model, TransitionModel.read)
    return ((key, phone_graph(lattice, transitions)) for key, lattice in read_lattices(*lattice_files(folder)))
