"""The steps of the nnet2 tanh recipe."""

from pathlib import Path

from senone.errors import require_extra
from senone.graph.lang import Lang
from senone.io.files import require_files
from senone.lang.symbols import check_phones_compatible
from senone.runtime.workers import Workers
from senone.training import tanh_inputs
from senone.training.dataset import Dataset
from senone.training.tanh_inputs import LabelledFrames
from senone.training.tanh_options import EgsOptions, LdaOptions, TanhOptions


def _read(data: Path, lang: Path, ali: Path) -> Dataset:
    require_files(data / "feats.scp", lang / "L.fst", ali / "ali.1.gz", ali / "final.mdl", ali / "tree")
    if (ali / "phones.txt").exists():
        check_phones_compatible(lang / "phones.txt", ali / "phones.txt")
    return Dataset.read(data)


def get_lda(data: Path, lang: Path, ali: Path, dir: Path, *, options: LdaOptions, workers: Workers) -> None:
    """Estimate the LDA-like transform of a network's spliced input: DIR/lda.mat."""
    frames = LabelledFrames(_read(data, lang, ali), ali, dir, options, workers)
    tanh_inputs.get_lda(frames, Lang(lang).phone_list("silence"), dir, options)


def get_egs(data: Path, lang: Path, ali: Path, dir: Path, *, options: EgsOptions, workers: Workers) -> None:
    """Write shuffled training examples, and the subsets for diagnostics and combination, to DIR/egs."""
    tanh_inputs.get_egs(LabelledFrames(_read(data, lang, ali), ali, dir, options, workers), dir, options)


def train_tanh(data: Path, lang: Path, ali: Path, dir: Path, *, options: TanhOptions, workers: Workers) -> None:
    """Train a tanh network on the alignments in ALI. Run again after an interruption, it goes on where it was."""
    require_extra("train", "training a network", "torch")
    from senone.training import tanh_training

    tanh_training.train_tanh(_read(data, lang, ali), Lang(lang), ali, dir, options, workers)
