"""The stand-in for `nnet3/chain/train.py`."""

import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from senone.corpus.corpus import report_skipped
from senone.errors import SenoneError, require_extra
from senone.features.cmvn import Cmvn, CmvnOptions
from senone.fst.files import read_fst
from senone.graph.chain import Supervision
from senone.graph.folder import read_hmms
from senone.hmm.transitions import TransitionModel
from senone.io.files import copy, digest, read_bytes, require_files
from senone.io.kaldi import Reader, read_object
from senone.io.text import write_lines
from senone.lang.symbols import check_same_phones
from senone.nnet.files import NetworkModel, read_nnet3
from senone.nnet.network import Network
from senone.nnet.xconfig import Xconfig
from senone.options import option_words
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.steps.chain_train_options import TrainPyOptions
from senone.steps.held_out import copies
from senone.steps.ivector_folder import EXTRACTOR_ID, read_ivectors
from senone.steps.placement import Placement
from senone.training.alignment_lattices import read_phone_graphs
from senone.training.alignments import read_phones
from senone.training.chain_examples import (
    SUPERVISION,
    ChainExamples,
    Inputs,
    Take,
    store_supervision,
    stored_supervision,
)
from senone.training.chain_options import TrainerOptions
from senone.training.chain_tree import write_denominator
from senone.training.dataset import Dataset
from senone.training.history import History
from senone.training.report import Report
from senone.training.workspace import hash_of

if TYPE_CHECKING:
    from senone.training.chain_training import ChainTraining

_MOST_HELD_OUT, _HELD_OUT_SHARE = 300, 0.05
_RUN_KEY = ".checkpoint_key"
_FRAMES_APART = 5


class _Normalised(Mapping[str, np.ndarray]):
    """A data directory's features after each speaker's CMVN."""

    def __init__(self, data: Dataset, options: CmvnOptions):
        by_speaker = {name: Cmvn(stats, options) for name, stats in data.cmvn.items()}
        self._features = data.features
        self._cmvn = {item.id: by_speaker[item.speaker] for item in data.items}

    def __getitem__(self, key: str) -> np.ndarray:
        return self._cmvn[key].push(self._features[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._cmvn)

    def __len__(self) -> int:
        return len(self._cmvn)


def _inputs(data: Dataset, options: TrainPyOptions) -> Inputs:
    features = _Normalised(data, options.cmvn_opts) if options.cmvn_opts.norm_means else data.features
    if (folder := options.ivector_dir) is None:
        return Inputs(features)
    ivectors, period = read_ivectors(folder)
    if lacking := next((item.id for item in data.items if item.id not in ivectors), None):
        raise SenoneError(f"has no i-vectors for {lacking}: it is of another data directory", folder)
    return Inputs(features, ivectors, period)


def _held_out(data: Dataset, options: TrainPyOptions) -> set[str]:
    groups = copies(data, options.feat_dir)
    count = options.egs_opts.num_utts_subset or min(_MOST_HELD_OUT, 1 + int(_HELD_OUT_SHARE * len(groups)))
    if 2 * count > len(groups):
        raise SenoneError(f"has {len(groups)} utterances, which is too few to hold out {count}", options.feat_dir)
    return {key for group in groups[:count] for key in group}


def _egs(options: TrainPyOptions, workers: Workers) -> Path:
    """A folder of supervision. The features are read where they are."""
    folder, tree = options.egs_dir or options.dir / "egs", options.tree_dir / "tree"
    if options.egs_dir is None:
        phones = read_phone_graphs(options.lat_dir, options.lat_dir / "final.mdl", workers)
        store_supervision(folder, phones, read_hmms(options.tree_dir)[0])
        copy(tree, folder / "tree")
    elif not (folder / SUPERVISION).exists():
        raise SenoneError("holds no examples that senone made, and Kaldi's are not read: leave --egs.dir out", folder)
    elif digest(folder / "tree") != digest(tree):
        raise SenoneError(f"was made for another tree than {tree}", folder)
    return folder


def _read_network(reader: Reader) -> Network:
    return read_nnet3(reader) if reader.peek() == "<Nnet3>" else NetworkModel.read(reader).network


def _check_outputs(network: Network, transitions: TransitionModel, path: Path) -> None:
    for name in ("output", "output-xent"):
        layer = network.components.get(f"{name}.affine")
        if layer and (rows := len(layer.fields["LinearParams"])) != transitions.num_pdfs:
            raise SenoneError(f"its {name} has {rows} columns, but the tree has {transitions.num_pdfs} pdfs", path)


def _interrupted_run(folder: Path, key: str, checkpoint: Path) -> int | None:
    """The iteration that it began with, where the checkpoint is of a run with the same `key`."""
    if not (checkpoint.exists() and (folder / _RUN_KEY).exists()):
        return None
    stored, _, first = read_bytes(folder / _RUN_KEY).decode().partition(" ")
    return int(first) if stored == key else None


def _takes(data: Dataset, supervision: Mapping[str, Supervision], lattices: Path) -> Iterator[Take]:
    for item in data.items:
        frames = supervision[item.id].bounds[-1] if item.id in supervision else item.num_frames
        if abs(frames - item.num_frames) > _FRAMES_APART:
            raise SenoneError(f"has {frames} frames of {item.id}, but its features have {item.num_frames}", lattices)
        yield Take(item.id, item.id, item.num_frames)


def _describe(options: TrainPyOptions, trainer: TrainerOptions, history: History, training: "ChainTraining") -> None:
    """The small files that decoding and Kaldi's own scripts look for."""
    out = options.dir
    sources = [options.tree_dir / "tree", options.tree_dir / "phones.txt"]
    if options.ivector_dir:
        sources.append(options.ivector_dir / EXTRACTOR_ID)
    for source in filter(Path.exists, sources):
        copy(source, out / source.name)
    notes = {
        "frame_subsampling_factor": trainer.subsampling,
        "num_iters": len(training.schedule.jobs),
        "srand": trainer.seed,
        "cmvn_opts": option_words(options.cmvn_opts, all=True),
    }
    for name, value in notes.items():
        write_lines(out / name, [str(value)])
    for name, key in (("train", "train"), ("valid", "held_out")):
        found = {"output": history.objectives[key], "output-xent": history.objectives[f"{key}_xent"]}
        # A recipe's compare_wer.sh takes the eighth word.
        lines = [f"LOG (senone) Overall log-probability for '{o}' is {x:.6g} per frame" for o, x in found.items()]
        write_lines(out / "log" / f"compute_prob_{name}.final.log", lines)
    write_lines(out / "log" / "progress.1.log", [f"num-parameters: {training.trainer.network.num_parameters}"])


def _all_examples(data: Dataset, egs: Path, options: TrainPyOptions, trainer: TrainerOptions) -> ChainExamples:
    supervision = stored_supervision(egs)
    takes = _takes(data, supervision, options.egs_dir or options.lat_dir)
    return ChainExamples.of(takes, supervision, _inputs(data, options), read_fst(options.dir / "den.fst"), trainer)


def _remove_egs(folder: Path) -> None:
    for name in (SUPERVISION, "tree"):
        (folder / name).unlink()
    if not any(folder.iterdir()):
        shutil.rmtree(folder)


def train(*, options: TrainPyOptions, workers: Workers, placement: Placement) -> None:
    """Train the network of DIR/configs/xconfig with LF-MMI. Run again after an interruption, it resumes."""
    require_extra("train", "training a network", "torch")
    from senone.training.chain_training import CHECKPOINT, ChainTraining, initial_network

    out, began, trainer = options.dir, time.monotonic(), options.trainer(placement.may_use_gpu)
    start, feats = options.input_model or out / "configs" / "xconfig", options.feat_dir / "feats.scp"
    require_files(start, feats, options.tree_dir / "ali.1.gz", options.lat_dir / "final.mdl")
    check_same_phones(options.tree_dir, options.lat_dir)
    tree, transitions = read_hmms(options.tree_dir)
    config = None if options.input_model else Xconfig.read(start, trainer.seed)
    network = config.network if config else read_object(start, _read_network)
    _check_outputs(network, transitions, start)

    data = Dataset.read(options.feat_dir)
    phones = (own for _, own in read_phones(options.tree_dir))
    write_denominator(out, phones, tree, transitions, options.lm_opts)
    egs = _egs(options, workers)
    whole = _all_examples(data, egs, options, trainer)
    report_skipped(whole.skipped)
    examples = whole.split(_held_out(data, options))

    files = map(digest, [start, feats, out / "den.fst", egs / SUPERVISION])
    key = hash_of([trainer.but(device=None), options.cmvn_opts, options.egs_opts, options.ivector_dir, *files])
    resumed = _interrupted_run(out, key, out / CHECKPOINT)
    first = max(options.stage, 0) if resumed is None else resumed
    if first:
        network = read_object(out / f"{first}.mdl", _read_network)
        _check_outputs(network, transitions, out / f"{first}.mdl")
    elif config:
        initial_network(config, examples[0], transitions.num_pdfs, workers)

    def keeps(number: int) -> bool:
        return not options.cleanup or number % options.preserve_model_interval == 0 or 0 < number == first

    training = ChainTraining(NetworkModel(transitions, network, np.empty(0)), examples, out, workers, keeps)
    if first > len(training.schedule.jobs):
        raise SenoneError(f"there are only {len(training.schedule.jobs)} iterations, so --stage can't be {first}")
    if resumed is None:
        (out / CHECKPOINT).unlink(missing_ok=True)
        write_lines(out / _RUN_KEY, [f"{key} {first}"])
    prepared = time.monotonic()
    history = training.run(first)
    _describe(options, trainer, history, training)
    seconds = {"examples": prepared - began, "network": time.monotonic() - prepared}
    report = Report(f"Training of {out}", {"Parameters": network.num_parameters}, history, seconds, whole.skipped)
    report.write(out)
    write_lines(out / "accuracy.report", [report.text()])
    if options.email:
        report.mail(options.email, options.smtp_server)
    training.clean_up()
    if options.cleanup and options.remove_egs and options.egs_dir is None:
        _remove_egs(egs)
    log.info("the model is %s", out / "final.mdl")
