"""The GMM ladder. Each rung reads and writes a folder that Kaldi's scripts would accept."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.gmm.estimation import single_gaussians, split
from senone.gmm.front_end import FrontEnd
from senone.gmm.lda import LdaStats
from senone.gmm.mixtures import Mixtures
from senone.gmm.model import GmmModel
from senone.graph.lang import Lang
from senone.hmm.alignment import convert
from senone.hmm.clustering import TreeStats, sum_rows
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.hmm.tree_building import build_tree, cluster_questions, monophone_tree
from senone.io.files import copy
from senone.io.kaldi import write_array
from senone.io.text import write_lines
from senone.lang.symbols import check_phones_compatible
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers
from senone.training.aligned_frames import AlignedFrames
from senone.training.alignments import read_alignments, read_transforms, write_alignments
from senone.training.dataset import Dataset, Item
from senone.training.flat_start import even_alignment
from senone.training.gmm_options import (
    AlignSiOptions,
    DeltasOptions,
    GmmOptions,
    LdaMlltOptions,
    MonoOptions,
    SatOptions,
    TreeOptions,
)

_ENOUGH_FOR_A_TRANSFORM = 100_000  # frames


class Rung:
    """What the stages share: the data with its alignment, the `lang` folder and the folder being written."""

    def __init__(self, data: Dataset, lang: Lang, out: Path, workers: Workers, num_jobs: int = 1):
        self.corpus, self.lang, self.out, self.num_jobs = (
            AlignedFrames(data, out, workers),
            lang,
            out,
            num_jobs,
        )
        self.failed: dict[str, str] = {}
        self.summary = ""

    def read_model(self, source: Path) -> GmmModel:
        if (source / "phones.txt").exists():
            check_phones_compatible(self.lang.folder / "phones.txt", source / "phones.txt")
        model = GmmModel.read(source)
        if model.transitions.topology.shapes() != self.lang.topology.shapes():
            raise SenoneError(f"has other phones or other HMMs than the model in {source}", self.lang.folder / "topo")
        return model

    def read_aligned(self, source: Path) -> GmmModel:
        model = self.read_model(source)
        self.corpus.load_alignments(read_alignments(source, model.transitions))
        return model

    def speech_weights(self, model: GmmModel, silence_weight: float = 0) -> np.ndarray:
        return model.transitions.weights_of(self.lang.phone_list("silence"), silence_weight)

    def boosted(self, model: GmmModel, mixtures: Mixtures, options: AlignSiOptions) -> Mixtures:
        pauses = model.transitions.pdf[np.isin(model.transitions.phone, self.lang.phone_list("optional_silence"))]
        return mixtures.boosted(pauses, options.boost_silence) if options.boost_silence != 1 else mixtures

    def align(self, model: GmmModel, options: AlignSiOptions, first_pass: bool = False) -> None:
        mixtures = self.boosted(model, (first_pass and model.unadapted) or model.mixtures, options)
        self.failed = self.corpus.align(self.lang.lexicon, model, mixtures, options.alignment())

    def adapt(self, model: GmmModel, options: AlignSiOptions) -> None:
        """Align without adaptation, and estimate each speaker's transform from that."""
        self.corpus.load_frames(model.front_end)
        self.align(model, options, first_pass=True)
        self.corpus.adapt(model, model.mixtures, self.speech_weights(model))

    def align_adapted(self, model: GmmModel, options: AlignSiOptions) -> GmmModel:
        self.adapt(model, options)
        self.align(model, options)
        return model

    def with_unadapted(self, model: GmmModel) -> GmmModel:
        return replace(model, unadapted=self.corpus.accumulate(model, unadapted=True).mixtures.update(model.mixtures))

    def grow_tree(self, old: GmmModel, front_end: FrontEnd, leaves: int, options: TreeOptions) -> GmmModel:
        """A tree from the current frames and alignment, with one Gaussian in each leaf. The alignment follows it."""
        corpus, context = self.corpus, options.context_opts
        free = self.lang.phone_list("context_indep")
        stats = corpus.tree_stats(old.transitions, context.context_width, context.central_position, free)
        merge_below = options.cluster_thresh if options.cluster_thresh >= 0 else None
        tree = tree_for(stats, self.lang, old.transitions.topology, context.central_position, leaves, merge_below)
        transitions = TransitionModel.build(old.transitions.topology, tree)
        pdfs = tree.pdfs(np.ascontiguousarray(stats.events[:, :-1]), np.ascontiguousarray(stats.events[:, -1:]))

        def follow(item: Item) -> None:
            if (ids := corpus.alignment[corpus.span(item)])[0]:
                ids[:] = convert(ids, old.transitions, transitions, tree)

        corpus.for_each(follow)
        return GmmModel(
            transitions, single_gaussians(sum_rows(stats.stats, pdfs[:, 0], tree.num_pdfs)), tree, front_end
        )

    def iterate(
        self,
        model: GmmModel,
        options: GmmOptions,
        gaussians: int,
        before_update: Callable[[int, GmmModel], GmmModel] = lambda iteration, model: model,
    ) -> GmmModel:
        """Viterbi training, with the Gaussians growing in even steps to `gaussians`."""
        first, rng = len(model.mixtures.weights), np.random.default_rng(0)
        with progress(self.out.name, options.num_iters - 1) as advance:
            for iteration in range(1, options.num_iters):
                if iteration in options.realign_iters:
                    narrow = isinstance(options, MonoOptions) and iteration == 1
                    self.align(model, options.but(beam=options.initial_beam) if narrow else options)  # type: ignore[attr-defined]
                model = self.update(before_update(iteration, model))
                if iteration < options.num_iters - 1:
                    goal = first + (gaussians - first) * min(iteration, options.max_iter_inc) // options.max_iter_inc
                    model = replace(model, mixtures=split(model.mixtures, self._counts, goal, options.power, rng))
                advance(1)
        return model

    def update(self, model: GmmModel, min_count: float = 10) -> GmmModel:
        stats = self.corpus.accumulate(model)
        self._counts = stats.mixtures.pdf_counts(model.mixtures)
        transitions = model.transitions.reestimated(stats.transitions)
        return replace(model, mixtures=stats.mixtures.update(model.mixtures, min_count), transitions=transitions)

    def write(self, model: GmmModel) -> None:
        corpus, alignments = self.corpus, self.corpus.alignments()
        sizes = f"{model.mixtures.num_pdfs} pdfs, {len(model.mixtures.weights)} Gaussians"
        self.summary = f"{sizes}; {len(alignments)} of {len(corpus.data.items)} utterances aligned"
        log.info("  %s", self.summary)
        model.write(self.out)
        copy(self.lang.folder / "phones.txt", self.out / "phones.txt")
        counts = np.bincount(
            model.transitions.pdf[1:],
            np.bincount(corpus.alignment, minlength=model.transitions.num_ids + 1)[1:],
        )
        write_array(self.out / "final.occs", counts.astype(np.float32))
        write_lines(self.out / "skipped", (f"{name} {reason}" for name, reason in self.failed.items()))
        write_alignments(self.out, corpus.data.ids_by_speaker(), alignments, corpus.transforms, self.num_jobs)


def tree_for(
    stats: TreeStats,
    lang: Lang,
    topology: Topology,
    centre: int,
    leaves: int,
    merge_below: float | None = None,
) -> Tree:
    questions = cluster_questions(stats, centre, lang.phone_sets("sets"))
    questions += map(frozenset, lang.phone_sets("extra_questions"))
    return build_tree(stats, centre, topology, lang.roots(), questions, leaves, merge_below=merge_below)


def train_mono(rung: Rung, options: MonoOptions) -> None:
    """From a flat start: every pdf the same, and each utterance's states spread evenly over it."""
    corpus, lang = rung.corpus, rung.lang
    front_end = FrontEnd(options.cmvn_opts, options.delta_opts)
    corpus.load_frames(front_end)
    tree = monophone_tree(lang.phone_sets("sets"), lang.topology)
    transitions = TransitionModel.build(lang.topology, tree)
    spread = even_alignment(lang, transitions, tree)
    corpus.load_alignments({item.id: ids for item in corpus.data.items if (ids := spread(item)) is not None})
    sample = corpus.frames[:: 1 + len(corpus.frames) // _ENOUGH_FOR_A_TRANSFORM].astype(float)
    overall = np.concatenate([[len(sample)], sample.sum(axis=0), (sample**2).sum(axis=0)])
    flat = GmmModel(transitions, single_gaussians(np.tile(overall, (tree.num_pdfs, 1))), tree, front_end)
    # The even alignment takes no silence's side paths, so it says nothing of transitions.
    model = replace(rung.update(flat, min_count=3), transitions=transitions)
    rung.write(rung.iterate(model, options, options.totgauss))


def train_deltas(rung: Rung, source: Path, leaves: int, gaussians: int, options: DeltasOptions) -> None:
    old, front_end = rung.read_aligned(source), FrontEnd(options.cmvn_opts, options.delta_opts)
    rung.corpus.load_frames(front_end)
    rung.write(rung.iterate(rung.grow_tree(old, front_end, leaves, options), options, gaussians))


def train_lda_mllt(rung: Rung, source: Path, leaves: int, gaussians: int, options: LdaMlltOptions) -> None:
    """Spliced frames, reduced by LDA and then rotated, again and again, to suit diagonal Gaussians."""
    corpus, old = rung.corpus, rung.read_aligned(source)
    front_end = FrontEnd(options.cmvn_opts, splice=options.splice_opts)
    every = int(np.clip(len(corpus.alignment) // _ENOUGH_FOR_A_TRANSFORM, 1, max(1, options.randprune)))
    weights = rung.speech_weights(old)

    def lda_stats(shard: list[Item]) -> LdaStats:
        ids, data = corpus.alignment[corpus.span(shard)], corpus.data
        frames = np.concatenate([front_end.spliced(data.features[item.id], data.cmvn[item.speaker]) for item in shard])
        used = np.flatnonzero(weights[ids])[::every]
        return LdaStats.of(frames[used], old.transitions.pdf[ids[used]], old.mixtures.num_pdfs)

    def rotate(iteration: int, model: GmmModel) -> GmmModel:
        if iteration not in options.mllt_iters:
            return model
        matrix = corpus.mllt(model, rung.speech_weights(model), every)
        mixtures = replace(model.mixtures, means=model.mixtures.means @ matrix.T)
        return replace(model, mixtures=mixtures, front_end=replace(front_end, matrix=matrix @ model.front_end.matrix))

    front_end = replace(front_end, matrix=corpus.workers.reduce(lda_stats, corpus.shards).lda(options.dim))
    corpus.load_frames(front_end)
    rung.write(rung.iterate(rung.grow_tree(old, front_end, leaves, options), options, gaussians, rotate))


def train_sat(rung: Rung, source: Path, leaves: int, gaussians: int, options: SatOptions) -> None:
    """Speaker-adapted training: each speaker's frames go through an fMLLR transform of their own."""
    corpus, old = rung.corpus, rung.read_aligned(source)

    def adapt(iteration: int, model: GmmModel) -> GmmModel:
        if iteration in (0, *options.fmllr_iters):
            corpus.adapt(model, model.mixtures, rung.speech_weights(model, options.silence_weight))
        return model

    corpus.load_frames(old.front_end, read_transforms(source))
    if not corpus.transforms:
        adapt(0, old)
    model = rung.iterate(rung.grow_tree(old, old.front_end, leaves, options), options, gaussians, adapt)
    rung.write(rung.with_unadapted(model))


def extend_sat(rung: Rung, source: Path, options: SatOptions) -> None:
    """Go on training a speaker-adapted model, at its size, on data that may have new speakers."""
    model = rung.align_adapted(rung.read_model(source), options)
    rung.write(rung.with_unadapted(rung.iterate(model, options, len(model.mixtures.weights))))


def align_si(rung: Rung, source: Path, options: AlignSiOptions) -> None:
    model = rung.read_model(source)
    rung.align(model, options)
    rung.write(model)


def align_fmllr(rung: Rung, source: Path, options: AlignSiOptions) -> None:
    rung.write(rung.align_adapted(rung.read_model(source), options))
