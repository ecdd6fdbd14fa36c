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
from senone.io.job_files import mark_unfinished
from senone.io.kaldi import write_array
from senone.lang.symbols import check_same_phones
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers
from senone.training.aligned_frames import AlignedFrames
from senone.training.alignments import each_alignment, read_transforms, write_alignments
from senone.training.checkpoints import Checkpoint
from senone.training.dataset import Dataset, write_skipped
from senone.training.flat_start import even_alignment
from senone.training.gmm_checkpoints import Course, resumed_course, save_course
from senone.training.gmm_options import (
    AlignSiOptions,
    DeltasOptions,
    GmmOptions,
    LdaMlltOptions,
    MonoOptions,
    SatOptions,
    TreeOptions,
)
from senone.training.shards import Shard

_ENOUGH_FOR_A_TRANSFORM = 100_000  # frames


class Rung:
    """What the stages share: the data with its alignment, the `lang` folder and the folder being written."""

    def __init__(self, data: Dataset, lang: Lang, out: Path, workers: Workers, num_jobs: int = 1, resume: bool = False):
        """`resume` says that any checkpoints in `out` are of this very stage."""
        self.corpus = AlignedFrames(data, out, workers, resume)
        self.lang, self.out, self.num_jobs = lang, out, num_jobs
        self._checkpoint, self._resumes = Checkpoint(self.corpus.scratch / "course.npz"), resume
        self.failed: dict[str, str] = {}
        self.summary = ""

    def read_model(self, source: Path) -> GmmModel:
        check_same_phones(self.lang.folder, source)
        model = GmmModel.read(source)
        if model.transitions.topology.shapes() != self.lang.topology.shapes():
            raise SenoneError(f"has other phones or other HMMs than the model in {source}", self.lang.folder / "topo")
        return model

    def read_aligned(self, source: Path) -> GmmModel:
        model = self.read_model(source)
        self.corpus.load_alignments(each_alignment(source, model.transitions))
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
        self.corpus.adapt(model, self.speech_weights(model))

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

        def converted(shard: Shard) -> dict[str, np.ndarray]:
            return {item.id: convert(ids, old.transitions, transitions, tree) for item, _, ids in shard.aligned()}

        corpus.realign(converted)
        mixtures = single_gaussians(sum_rows(stats.stats, pdfs[:, 0], tree.num_pdfs))
        return GmmModel(transitions, mixtures, tree, front_end)

    def iterate(
        self,
        start: Callable[[], GmmModel],
        options: GmmOptions,
        gaussians: int | None,
        before_update: Callable[[int, GmmModel], GmmModel] = lambda iteration, model: model,
    ) -> GmmModel:
        """Viterbi training from the checkpoint, or else from `start()`. The Gaussians grow evenly to `gaussians`."""
        if course := resumed_course(self._checkpoint, self.corpus):
            log.info("  resuming at iteration %d", course.iteration)
        else:
            model = start()
            course = Course(model, 1, len(model.mixtures.weights), np.random.default_rng(0), self.failed)
        model, next_iteration, first, rng, self.failed = course
        with progress(self.out.name, options.num_iters - next_iteration) as advance:
            for iteration in range(next_iteration, options.num_iters):
                if self._resumes and self._checkpoint.is_due:
                    save_course(self._checkpoint, Course(model, iteration, first, rng, self.failed), self.corpus)
                if iteration in options.realign_iters:
                    self.align(model, options.at_iteration(iteration))
                model = self.update(before_update(iteration, model))
                if iteration < options.num_iters - 1:
                    growth = ((gaussians or first) - first) * min(iteration, options.max_iter_inc)
                    goal = first + growth // options.max_iter_inc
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
        mark_unfinished(self.out)
        model.write(self.out)
        copy(self.lang.folder / "phones.txt", self.out / "phones.txt")
        uses = sum(np.bincount(shard.alignment(), minlength=model.transitions.num_ids + 1) for shard in corpus.shards)
        counts = np.bincount(model.transitions.pdf[1:], np.asarray(uses)[1:])
        write_array(self.out / "final.occs", counts.astype(np.float32))
        write_skipped(self.out, self.failed)
        write_alignments(self.out, corpus.data.ids_by_speaker(), alignments, corpus.transforms, self.num_jobs)


def tree_for(
    stats: TreeStats, lang: Lang, topology: Topology, centre: int, leaves: int, merge_below: float | None = None
) -> Tree:
    questions = cluster_questions(stats, centre, lang.phone_sets("sets"))
    questions += map(frozenset, lang.phone_sets("extra_questions"))
    return build_tree(stats, centre, topology, lang.roots(), questions, leaves, merge_below=merge_below)


def train_mono(rung: Rung, options: MonoOptions) -> None:
    """From a flat start: every pdf the same, and each utterance's states spread evenly over it."""
    corpus, lang, front_end = rung.corpus, rung.lang, FrontEnd(options.cmvn_opts, options.delta_opts)
    every = 1 + corpus.data.num_frames // _ENOUGH_FOR_A_TRANSFORM

    def moments(shard: Shard) -> np.ndarray:
        sample = shard.frames()[-shard.first % every :: every].astype(float)
        return np.concatenate([[len(sample)], sample.sum(axis=0), (sample**2).sum(axis=0)])

    def start() -> GmmModel:
        corpus.load_frames(front_end)
        tree = monophone_tree(lang.phone_sets("sets"), lang.topology)
        transitions = TransitionModel.build(lang.topology, tree)
        spread = even_alignment(lang, transitions, tree)
        corpus.realign(lambda shard: {item.id: spread(item) for item in shard.data.items})
        overall = sum(corpus.workers.map(moments, corpus.shards))
        flat = GmmModel(transitions, single_gaussians(np.tile(overall, (tree.num_pdfs, 1))), tree, front_end)
        # The even alignment takes no silence's side paths, so it says nothing of transitions.
        return replace(rung.update(flat, min_count=3), transitions=transitions)

    rung.write(rung.iterate(start, options, options.totgauss))


def train_deltas(rung: Rung, source: Path, leaves: int, gaussians: int, options: DeltasOptions) -> None:
    def start() -> GmmModel:
        old, front_end = rung.read_aligned(source), FrontEnd(options.cmvn_opts, options.delta_opts)
        rung.corpus.load_frames(front_end)
        return rung.grow_tree(old, front_end, leaves, options)

    rung.write(rung.iterate(start, options, gaussians))


def train_lda_mllt(rung: Rung, source: Path, leaves: int, gaussians: int, options: LdaMlltOptions) -> None:
    """Spliced frames, reduced by LDA and then rotated, again and again, to suit diagonal Gaussians."""
    corpus, splicing = rung.corpus, FrontEnd(options.cmvn_opts, splice=options.splice_opts)
    every = int(np.clip(corpus.data.num_frames // _ENOUGH_FOR_A_TRANSFORM, 1, max(1, options.randprune)))

    def start() -> GmmModel:
        old = rung.read_aligned(source)
        weights, pdf_of, num_pdfs = rung.speech_weights(old), old.transitions.pdf, old.mixtures.num_pdfs

        def lda_stats(shard: Shard) -> LdaStats:
            ids, data = shard.alignment(), shard.data
            frames = [splicing.spliced(data.features[item.id], data.cmvn[item.speaker]) for item in data.items]
            used = np.flatnonzero(weights[ids])[::every]
            return LdaStats.of(np.concatenate(frames)[used], pdf_of[ids[used]], num_pdfs)

        front_end = replace(splicing, matrix=corpus.workers.reduce(lda_stats, corpus.shards).lda(options.dim))
        corpus.load_frames(front_end)
        return rung.grow_tree(old, front_end, leaves, options)

    def rotate(iteration: int, model: GmmModel) -> GmmModel:
        if iteration not in options.mllt_iters:
            return model
        matrix = corpus.mllt(model, rung.speech_weights(model), every)
        front_end = replace(splicing, matrix=matrix @ model.front_end.matrix)
        corpus.load_frames(front_end)
        mixtures = replace(model.mixtures, means=model.mixtures.means @ matrix.T)
        return replace(model, mixtures=mixtures, front_end=front_end)

    rung.write(rung.iterate(start, options, gaussians, rotate))


def train_sat(rung: Rung, source: Path, leaves: int, gaussians: int, options: SatOptions) -> None:
    """Speaker-adapted training: each speaker's frames go through an fMLLR transform of their own."""

    def adapt(iteration: int, model: GmmModel) -> GmmModel:
        if iteration in (0, *options.fmllr_iters):
            rung.corpus.adapt(model, rung.speech_weights(model, options.silence_weight))
        return model

    def start() -> GmmModel:
        old = rung.read_aligned(source)
        rung.corpus.load_frames(old.front_end, read_transforms(source))
        return rung.grow_tree(old if rung.corpus.transforms else adapt(0, old), old.front_end, leaves, options)

    rung.write(rung.with_unadapted(rung.iterate(start, options, gaussians, adapt)))


def extend_sat(rung: Rung, source: Path, options: SatOptions) -> None:
    """Go on training a speaker-adapted model, at its size, on data that may have new speakers."""
    model = rung.iterate(lambda: rung.align_adapted(rung.read_model(source), options), options, None)
    rung.write(rung.with_unadapted(model))


def align_si(rung: Rung, source: Path, options: AlignSiOptions) -> None:
    model = rung.read_model(source)
    rung.align(model, options)
    rung.write(model)


def align_fmllr(rung: Rung, source: Path, options: AlignSiOptions) -> None:
    rung.write(rung.align_adapted(rung.read_model(source), options))
