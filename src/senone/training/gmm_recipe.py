"""The GMM ladder, with sizes fitted to the data. Every recipe starts from it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from senone.features.context import SpliceOptions
from senone.io.files import copy
from senone.options import Options
from senone.training.dataset import Dataset
from senone.training.features import read_skipped
from senone.training.gmm_options import AlignSiOptions, DeltasOptions, LdaMlltOptions, MonoOptions, SatOptions
from senone.training.gmm_stages import Rung, align_si, train_deltas, train_lda_mllt, train_mono, train_sat
from senone.training.run import Run
from senone.training.workspace import Output

StageOptions = TypeVar("StageOptions", bound=Options)

_MONO_FRAMES = 200_000
_MODEL_FILES = ("final.mdl", "final.alimdl", "final.mat", "tree", "cmvn_opts", "splice_opts", "phones.txt")


def gmm_ladder(run: Run) -> Output:
    """Monophones, triphones, LDA+MLLT, then speaker-adapted training. The last rung's folder has alignments too."""
    data, sizes = run.data, run.sizes

    def rung(out: Path, subset: Dataset = data) -> Rung:
        return Rung(subset, run.lang, out, run.workers)

    def climb(name: str, stage: Callable[[Rung, Path, StageOptions], None], source: Output, options: StageOptions) -> Output:
        return run.stage(name, lambda out: stage(rung(out), source.folder, options), run.data_key, source, options)

    # A flat start finds its way best through short utterances.
    short = data.first_frames(_MONO_FRAMES, order=lambda item: item.num_frames)
    flat = MonoOptions(totgauss=sizes.mono_gaussians, num_iters=16, max_iter_inc=12, realign_iters=(1, 2, 3, 4, 5, 6, 8, 10, 13))
    last = run.stage("mono", lambda out: train_mono(rung(out, short), flat), run.data_key, flat)
    last = climb("mono_ali", align_si, last, AlignSiOptions())

    brief = {"num_iters": 12, "max_iter_inc": 8, "realign_iters": (5, 10)}
    smaller = {"num_leaves": sizes.leaves * 4 // 5, "totgauss": sizes.gaussians * 2 // 3}
    last = climb("tri1", train_deltas, last, DeltasOptions.checked(brief | smaller))
    splice = SpliceOptions(left_context=3, right_context=3)
    last = climb("tri2", train_lda_mllt, last, LdaMlltOptions.checked(brief | smaller | {"mllt_iters": (2, 4, 7), "splice_opts": splice}))
    full = SatOptions(
        num_leaves=sizes.leaves, totgauss=sizes.gaussians, num_iters=20, max_iter_inc=14, realign_iters=(8, 17), fmllr_iters=(2, 5, 10)
    )
    last = climb("tri3", train_sat, last, full)
    run.skipped.update(read_skipped(last.folder))
    return last


def copy_gmm(stage: Output, target: Path) -> None:
    for name in _MODEL_FILES:
        copy(stage / name, target / name)
