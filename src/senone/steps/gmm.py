"""The steps of the GMM ladder."""

from pathlib import Path

from senone.corpus.corpus import report_skipped
from senone.corpus.splitting import split_speakers
from senone.fst.files import put_fst
from senone.fst.fst import Fst
from senone.graph.folder import read_hmms
from senone.graph.hclg import transcript_graph
from senone.graph.lang import Lang
from senone.io.job_files import read_num_jobs
from senone.io.tables import remove_later_jobs, write_ark
from senone.io.text import write_lines
from senone.runtime.workers import Workers
from senone.steps.placement import Placement
from senone.training import alignment_lattices
from senone.training import gmm_stages as stages
from senone.training.dataset import Dataset, Item
from senone.training.gmm_options import (
    AlignFmllrOptions,
    AlignLatticeOptions,
    AlignSiOptions,
    DeltasOptions,
    LdaMlltOptions,
    MonoOptions,
    SatOptions,
)


def _rung(data: Path, lang_dir: Path, out: Path, workers: Workers, num_jobs: int | None) -> stages.Rung:
    lang = Lang(lang_dir)
    return stages.Rung(Dataset.read(data, lang.vocabulary), lang, out, workers, num_jobs or 1)


def _report(rung: stages.Rung) -> None:
    report_skipped(rung.failed, rung.out / "skipped")
    write_lines(rung.out / "log" / "summary.log", [rung.summary])


def _write_graphs(rung: stages.Rung, options: AlignLatticeOptions) -> None:
    """`fsts.N.gz`, with the transitions' costs. Nothing here reads them, but recipes stop if they can't delete them."""
    tree, model = read_hmms(rung.out)
    speakers, scales = rung.corpus.data.speakers(), options.scale_opts
    costs, jobs = model.costs(scales.transition_scale, scales.self_loop_scale), split_speakers(speakers, rung.num_jobs)

    def graph(item: Item) -> Fst:
        bare = transcript_graph(rung.lang.lexicon, item.words, tree, model)
        return bare.with_arcs(weight=bare.arcs["weight"] + costs[bare.arcs["ilabel"]])

    for job, names in enumerate(jobs, 1):
        items = sorted(item for name in names for item in speakers[name] if item.id not in rung.failed)
        write_ark(rung.out / f"fsts.{job}.gz", ((item.id, graph(item)) for item in items), put_fst)
    remove_later_jobs(rung.out, "fsts.*.gz", len(jobs))


def train_mono(
    data: Path, lang: Path, dir: Path, *, options: MonoOptions, workers: Workers, placement: Placement
) -> None:
    """Train monophones from a flat start."""
    rung = _rung(data, lang, dir, workers, placement.num_files)
    stages.train_mono(rung, options)
    _report(rung)


def train_deltas(
    leaves: int,
    gaussians: int,
    data: Path,
    lang: Path,
    ali: Path,
    dir: Path,
    *,
    options: DeltasOptions,
    workers: Workers,
) -> None:
    """Train triphones on features with deltas."""
    rung = _rung(data, lang, dir, workers, read_num_jobs(ali))
    stages.train_deltas(rung, ali, leaves, gaussians, options)
    _report(rung)


def train_lda_mllt(
    leaves: int,
    gaussians: int,
    data: Path,
    lang: Path,
    ali: Path,
    dir: Path,
    *,
    options: LdaMlltOptions,
    workers: Workers,
) -> None:
    """Train triphones on spliced features with LDA and MLLT."""
    rung = _rung(data, lang, dir, workers, read_num_jobs(ali))
    stages.train_lda_mllt(rung, ali, leaves, gaussians, options)
    _report(rung)


def train_sat(
    leaves: int, gaussians: int, data: Path, lang: Path, ali: Path, dir: Path, *, options: SatOptions, workers: Workers
) -> None:
    """Train speaker-adapted triphones with fMLLR, and final.alimdl for the first pass."""
    rung = _rung(data, lang, dir, workers, read_num_jobs(ali))
    stages.train_sat(rung, ali, leaves, gaussians, options)
    _report(rung)


def align_si(
    data: Path, lang: Path, src: Path, ali: Path, *, options: AlignSiOptions, workers: Workers, placement: Placement
) -> None:
    """Align with the GMM in SRC, without adaptation."""
    rung = _rung(data, lang, ali, workers, placement.num_files)
    stages.align_si(rung, src, options)
    _report(rung)


def align_fmllr(
    data: Path, lang: Path, src: Path, ali: Path, *, options: AlignFmllrOptions, workers: Workers, placement: Placement
) -> None:
    """Align in two passes with the GMM in SRC, with an fMLLR transform for each speaker."""
    rung = _rung(data, lang, ali, workers, placement.num_files)
    stages.align_fmllr(rung, src, options)
    _report(rung)


def align_fmllr_lats(
    data: Path,
    lang: Path,
    src: Path,
    dir: Path,
    *,
    options: AlignLatticeOptions,
    workers: Workers,
    placement: Placement,
) -> None:
    """As align_fmllr, with lattices of the likely pronunciations and pauses beside the alignments."""
    rung = _rung(data, lang, dir, workers, placement.num_files)
    alignment_lattices.align_fmllr_lats(rung, src, options)
    _write_graphs(rung, options)
    _report(rung)
