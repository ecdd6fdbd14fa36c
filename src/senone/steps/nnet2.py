"""The steps of the nnet2 tanh recipe."""

from pathlib import Path

from senone.errors import require_extra
from senone.graph.lang import Lang
from senone.io.files import copy, require_files
from senone.lang.symbols import check_same_phones
from senone.runtime.workers import Workers
from senone.steps.held_out import ORIGINALS, copies
from senone.training import tanh_inputs
from senone.training.dataset import Dataset
from senone.training.tanh_inputs import LabelledFrames
from senone.training.tanh_options import EgsOptions, InputOptions, LdaOptions, TanhOptions


def _read(data: Path, lang: Path, ali: Path) -> Dataset:
    require_files(data / "feats.scp", lang / "L.fst", ali / "ali.1.gz", ali / "final.mdl", ali / "tree")
    check_same_phones(lang, ali)
    return Dataset.read(data)


def _frames(data: Dataset, lang: Path, ali: Path, out: Path, options: InputOptions, workers: Workers) -> LabelledFrames:
    frames = LabelledFrames(data, ali, out, options, workers)
    for path in (ali / "tree", lang / "phones.txt"):
        copy(path, out / path.name)
    return frames


def _held_out(data: Dataset, folder: Path, options: EgsOptions) -> list[str]:
    """Where no utterance has copies, the choice is left to the stage."""
    if not (folder / ORIGINALS).exists():
        return []
    groups = copies(data, folder)
    return [key for group in groups[: tanh_inputs.num_held_out(len(groups), options)] for key in group]


def get_lda(data: Path, lang: Path, ali: Path, dir: Path, *, options: LdaOptions, workers: Workers) -> None:
    """Estimate the LDA-like transform of a network's spliced input: DIR/lda.mat."""
    frames = _frames(_read(data, lang, ali), lang, ali, dir, options, workers)
    tanh_inputs.get_lda(frames, Lang(lang).phone_list("silence"), dir, options)


def get_egs(data: Path, lang: Path, ali: Path, dir: Path, *, options: EgsOptions, workers: Workers) -> None:
    """Write shuffled training examples, and the subsets for diagnostics and combination, to DIR/egs."""
    dataset = _read(data, lang, ali)
    frames = _frames(dataset, lang, ali, dir, options, workers)
    tanh_inputs.get_egs(frames, dir, options, _held_out(dataset, data, options))


def train_tanh(data: Path, lang: Path, ali: Path, dir: Path, *, options: TanhOptions, workers: Workers) -> None:
    """Train a tanh network on the alignments in ALI. Run again after an interruption, it goes on where it was."""
    require_extra("train", "training a network", "torch")
    from senone.training import tanh_training

    dataset = _read(data, lang, ali)
    held_out = _held_out(dataset, data, options.for_egs())
    tanh_training.train_tanh(dataset, Lang(lang), ali, dir, options, workers, held_out)
