"""The GMM ladder, with sizes fitted to the data. Every recipe starts from it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from senone.features.context import SpliceOptions
from senone.io.files import copy
from senone.lang.pronunciation_probs import Spoken, with_probabilities
from senone.lattice.word_times import WordBoundaries
from senone.training.alignments import read_phones
from senone.training.dataset import Dataset, read_skipped
from senone.training.gmm_options import AlignSiOptions, DeltasOptions, LdaMlltOptions, MonoOptions, SatOptions
from senone.training.gmm_stages import Rung, align_si, extend_sat, train_deltas, train_lda_mllt, train_mono, train_sat
from senone.training.run import Run
from senone.training.workspace import Output

_MONO_FRAMES = 200_000
_MODEL_FILES = ("final.mdl", "final.alimdl", "final.mat", "tree", "cmvn_opts", "splice_opts", "phones.txt")


class Ladder(NamedTuple):
    final: Output
    """Trained on everything, with the alignments of everything."""
    without_held_out: Output
    """With the same tree."""


def gmm_ladder(run: Run) -> Ladder:
    """Monophones, triphones, LDA+MLLT, then speaker-adapted training."""
    data, sizes, held_out = run.data, run.sizes, {utterance.id for utterance in run.held_out}

    def rung(out: Path, subset: Dataset) -> Rung:
        return Rung(subset, run.lang, out, run.workers, resume=True)

    def climb(name: str, stage: Callable[..., None], source: Output, *settings: object, on: Dataset = data) -> Output:
        def fill(out: Path) -> None:
            stage(rung(out, on), source.folder, *settings)

        return run.stage(name, fill, run.data_key, source, *settings)

    # A flat start finds its way best through short utterances.
    short = data.first_frames(_MONO_FRAMES, order=lambda item: item.num_frames)
    flat = MonoOptions(
        totgauss=sizes.mono_gaussians,
        num_iters=16,
        max_iter_inc=12,
        realign_iters=(1, 2, 3, 4, 5, 6, 8, 10, 13),
    )
    last = run.stage("mono", lambda out: train_mono(rung(out, short), flat), run.data_key, flat)
    last = climb("mono_ali", align_si, last, AlignSiOptions())

    brief = {"num_iters": 12, "max_iter_inc": 8, "realign_iters": (5, 10)}
    smaller = sizes.leaves * 4 // 5, sizes.gaussians * 2 // 3
    last = climb("tri1", train_deltas, last, *smaller, DeltasOptions.checked(brief))
    splicing = SpliceOptions(left_context=3, right_context=3)
    rotated = LdaMlltOptions.checked(brief).but(mllt_iters=(2, 4, 7), splice_opts=splicing)
    last = climb("tri2", train_lda_mllt, last, *smaller, rotated)
    adapted = SatOptions(num_iters=24, max_iter_inc=16, realign_iters=(7, 14, 20), fmllr_iters=(2, 5, 10))
    rest = data.where(lambda item: item.id not in held_out)
    last = climb("tri3", train_sat, last, sizes.leaves, sizes.gaussians, adapted, on=rest)
    final = climb("tri4", extend_sat, last, SatOptions(num_iters=4, realign_iters=()))
    run.skipped.update(read_skipped(final.folder))
    return Ladder(final, last)


def lang_with_probabilities(run: Run, gmm: Output) -> Output:
    """The same `lang` folder, with the pronunciation and silence probabilities that the GMM's alignments show."""

    def utterances() -> Iterator[tuple[list[Spoken], list[bool]]]:
        boundaries, alignments = WordBoundaries(run.lang.folder), dict(read_phones(gmm.folder))
        for item in (item for item in run.data.items if item.id in alignments):
            phones = alignments[item.id].tolist()
            spans = boundaries.spans(phones, item.words) or []
            said = [
                (run.lang.words[w], tuple(boundaries.name(phones[i]) for i in span))
                for w, span in zip(item.words, spans, strict=True)
            ]
            ends, starts = [0, *(span.stop for span in spans)], [*(span.start for span in spans), len(phones)]
            yield said, [end < start for end, start in zip(ends, starts, strict=True)]

    def build(out: Path) -> None:
        guesser = run.graph_guesser
        run.write_lang(replace(guesser, dictionary=with_probabilities(guesser.dictionary, utterances())), out)

    return run.stage("lang_probs", build, run.data_key, run.graph_lang, gmm)


def copy_gmm(run: Run, stage: Output, target: Path, conf: Path) -> None:
    """The model goes to `target`, and its `mfcc.conf` to `conf`."""
    for name in _MODEL_FILES:
        copy(stage / name, target / name)
    run.mfcc.write(conf / "mfcc.conf", always=["sample_frequency"])
