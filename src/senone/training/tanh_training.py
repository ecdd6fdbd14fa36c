"""The stage that trains an nnet2 tanh network: parallel jobs, averaged after each iteration."""

import json
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.gmm.estimation import allot
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.files import copy, digest, require_files, write_bytes
from senone.io.job_files import read_num_jobs
from senone.io.kaldi import read_matrix, read_object, write_array, write_object
from senone.io.text import read_integer, write_lines
from senone.nnet.examples import ExampleArchive
from senone.nnet.files import NetworkModel
from senone.nnet.network import Component, Network
from senone.nnet.tanh_network import LayerMaker, blend, mixed_up, repair, trained_layers
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers, torch_on_one_thread
from senone.training.alignments import each_alignment
from senone.training.dataset import Dataset
from senone.training.descent import Totals
from senone.training.frame_classifier import FrameClassifier, average_slopes, best_blend, train_pass
from senone.training.tanh_inputs import LabelledFrames, get_egs, get_lda
from senone.training.tanh_options import InputOptions, TanhOptions
from senone.training.tanh_schedule import Schedule
from senone.training.workspace import hash_of

PRIOR_FLOOR = 5e-6
"""Scores are posteriors divided by priors, so a pdf with a vanishing prior would win wherever it is not as unlikely."""

_LDA, _EXAMPLES, _NETWORK, _TRANSITIONS = -4, -3, -2, -1
_KEEP_EVERY = 10


class _Journal:
    """How far a run has come and which files it made, so that it can resume, and clean up only its own."""

    def __init__(self, folder: Path, key: str):
        self._path, self._key = folder / ".journal.json", key
        self.stage, self.made = _LDA, list[str]()
        with suppress(OSError, ValueError, LookupError):
            if (stored := json.loads(self._path.read_bytes()))["key"] == key:
                self.stage, self.made = stored["stage"], stored["made"]

    def reached(self, stage: int, *made: Path) -> None:
        self.stage = stage
        self.made += (path.relative_to(self._path.parent).as_posix() for path in made)
        write_bytes(self._path, json.dumps({"key": self._key, "stage": stage, "made": self.made}).encode())

    def close(self, keep: Collection[str] | None) -> None:
        """Remove what was made, but for `keep`; None keeps all."""
        self._path.unlink()
        for name in set(self.made) - set(self.made if keep is None else keep):
            (self._path.parent / name).unlink(missing_ok=True)


class TanhTrainer:
    def __init__(self, out: Path, options: TanhOptions, workers: Workers):
        self.out, self.options = out, options
        self.workers, self._for_jobs = workers.here, workers.team or workers
        self.egs = options.egs_dir or out / "egs"
        if (self.egs / "tree").exists():
            theirs, ours = (read_object(folder / "tree", Tree.read) for folder in (self.egs, out))
            if theirs.root != ours.root:
                raise SenoneError("its examples were made for another tree than that of the alignments", self.egs)
        self.jobs = read_integer(self.egs / "num_jobs_nnet")
        if self.jobs != options.for_egs().num_jobs_nnet:
            log.warning("using --num-jobs-nnet=%d, which the examples in %s were made for", self.jobs, self.egs)
        self.schedule = Schedule(options, read_integer(self.egs / "iters_per_epoch"))
        self.subsets = {name: ExampleArchive(self.egs / f"{name}_diagnostic.egs").read() for name in ("train", "valid")}
        self.maker = LayerMaker(
            options.hidden_layer_dim,
            options.initial_learning_rate,
            options.alpha,
            options.max_change,
            options.bias_stddev,
        )

    def read(self, name: int | str) -> NetworkModel:
        return read_object(self.out / f"{name}.mdl", NetworkModel.read)

    def write(self, name: int | str, model: NetworkModel) -> Path:
        write_object(self.out / f"{name}.mdl", model.write)
        return self.out / f"{name}.mdl"

    def note(self, name: str, line: str) -> None:
        write_lines(self.out / "log" / f"{name}.log", [line])

    def initial(self, transitions: TransitionModel) -> NetworkModel:
        """Speaker vectors pass through the input transform unchanged."""
        matrix = read_matrix(self.out / "lda.mat")
        dim = read_integer(self.out / "feat_dim")
        extra = self.subsets["train"].speakers.shape[1]
        width = (matrix.shape[1] - 1) // dim // 2
        if extra:
            extended = np.zeros((len(matrix) + extra, matrix.shape[1] + extra), np.float32)
            extended[: len(matrix), : -extra - 1], extended[: len(matrix), -1] = matrix[:, :-1], matrix[:, -1]
            extended[len(matrix) :, -extra - 1 : -1] = np.eye(extra)
            matrix = extended
            write_array(self.out / "lda_ext.mat", matrix)
        splice = {"InputDim": dim + extra, "Context": np.arange(-width, width + 1), "ConstComponentDim": extra}
        layers = self.options.initial_num_hidden_layers
        network = self.maker.network(splice, matrix, layers, transitions.num_pdfs, np.random.default_rng(0))
        return NetworkModel(transitions, network, np.empty(0), nnet2=True)

    def diagnose(self, name: int | str, network: Network) -> str:
        classifier, summary = FrameClassifier(network), []
        for subset, examples in self.subsets.items():
            log_prob, accuracy = classifier.evaluate(examples, self.workers).per_frame()
            figures = f"average probability is {log_prob:.6g} and accuracy is {accuracy:.6g}"
            self.note(f"compute_prob_{subset}.{name}", f"Saw {len(examples.labels)} examples, {figures}")
            summary.append(f"{subset} log-probability {log_prob:.3f}, accuracy {accuracy:.3f}")
        return "; ".join(summary)

    def iterate(self, iteration: int, model: NetworkModel) -> NetworkModel:
        options, rng, start = self.options, np.random.default_rng([1, iteration]), model.network
        summary = self.diagnose(iteration, start)
        if self.schedule.adds_layer(iteration):
            start = self.maker.deepened(start, rng)
        network = self._average_of_jobs(iteration, start)
        self._set_rates(network, self.schedule.rate(iteration + 1))
        if options.shrink and iteration % options.shrink_interval == 0:
            network = self._shrunk(iteration, network, rng)
        else:
            self._repair(iteration, network)
        change = self._note_change(iteration, start, network)
        log.info("  iteration %d of %d: %s; parameter change %.3g", iteration, self.schedule.total, summary, change)
        if options.mix_up > len(model.priors) and iteration == self.schedule.mix_up:
            counts = model.priors * read_integer(self.egs / "samples_per_iter")
            sizes = allot(counts, options.mix_up, power=0.25, min_count=10)
            network = mixed_up(network, sizes, rng)
            self.note(f"mix_up.{iteration}", f"Mixed up from {len(sizes)} to {sizes.sum()} components")
        return replace(model, network=network)

    def _average_of_jobs(self, iteration: int, start: Network) -> Network:
        mean, share = None, np.full((2, len(trained_layers(start))), 1.0)
        job = partial(_job, self.egs, iteration % self.schedule.per_epoch, self.options, iteration, start)
        for count, (trained, totals) in enumerate(self._for_jobs.map(job, range(1, self.jobs + 1)), 1):
            figures = f"{totals.frames} examples, average log-prob per frame is {totals.per_frame()[0]:.6g}"
            self.note(f"train.{iteration}.{count}", f"Did backprop on {figures}")
            mean = blend([mean, trained], share * [[1 - 1 / count], [1 / count]]) if mean else trained
        return mean or start

    def _set_rates(self, network: Network, rate: float) -> None:
        layers = trained_layers(network)
        for index, layer in enumerate(layers):
            is_slowed = index > 0 and index >= len(layers) - 2
            layer.fields["LearningRate"] = rate * self.options.softmax_learning_rate_factor if is_slowed else rate

    def _shrunk(self, iteration: int, network: Network, rng: np.random.Generator) -> Network:
        """On held-out frames: on those that it knows by heart, "shrinking" would blow a network up."""
        held_out = self.subsets["valid"]
        sample = held_out.select(rng.permutation(len(held_out.labels))[: self.options.num_frames_shrink])
        network, scales = best_blend([network], sample, self.workers)
        self.note(f"shrink.{iteration}", f"Scales of the layers: {_listed(scales[0])}")
        return network

    def _repair(self, iteration: int, network: Network) -> None:
        hidden = zip(trained_layers(network), average_slopes(network, self.subsets["train"]), strict=False)
        saturated = [repair(layer, slopes) for layer, slopes in hidden]
        self.note(f"fix.{iteration}", f"Saturated units in each hidden layer: {_listed(saturated)}")

    def _note_change(self, iteration: int, old: Network, new: Network) -> float:
        """Returns the length of the whole change."""
        pairs = zip(trained_layers(old), trained_layers(new), strict=True)
        changes, sizes = np.array([_norms(*pair) for pair in pairs]).T
        self.note(
            f"progress.{iteration + 1}",
            f"Parameter differences per layer are {_listed(changes)}\n"
            f"Relative parameter differences per layer are {_listed(changes / sizes)}",
        )
        return float(np.linalg.norm(changes))

    def combine(self) -> NetworkModel:
        models = [self.read(number) for number in self.schedule.combined]
        examples = ExampleArchive(self.egs / "combine.egs").read()
        network, weights = best_blend([model.network for model in models], examples, self.workers)
        rows = zip(self.schedule.combined, weights, strict=True)
        self.note("combine", "\n".join(f"{number}.mdl {_listed(row)}" for number, row in rows))
        self.diagnose(self.schedule.total, models[-1].network)
        log.info("  final: %s", self.diagnose("final", network))
        return replace(models[-1], network=network)


def _job(
    egs: Path, part: int, options: TanhOptions, iteration: int, start: Network, job: int
) -> tuple[Network, Totals]:
    network, sizes = deepcopy(start), (options.minibatch_size, options.shuffle_buffer_size)
    return network, train_pass(network, egs / f"egs.{job}.{part}.ark", *sizes, [iteration, job], options.input_noise)


def _listed(values: Collection[float] | np.ndarray) -> str:
    return "[ " + " ".join(f"{value:.4g}" for value in values) + " ]"


def _norms(old: Component, new: Component) -> tuple[float, float]:
    """Of a layer's change, and of the layer."""
    pairs = [(values - old.fields[name], values) for name, values in new.parameters().items()]
    change, size = (np.sqrt(sum(np.vdot(part, part) for part in parts)) for parts in zip(*pairs, strict=True))
    return change, max(size, 1e-20)


def _with_counts(model: NetworkModel, source: Path, power: float) -> NetworkModel:
    """With the transition probabilities and the priors of an alignment folder."""
    transitions, counts = model.transitions, np.zeros(model.transitions.num_ids + 1)
    for _, ids in each_alignment(source, transitions):
        np.add.at(counts, ids, 1)
    priors = np.maximum(np.bincount(transitions.pdf[1:], counts[1:]) / counts.sum(), PRIOR_FLOOR) ** power
    return replace(model, transitions=transitions.reestimated(counts), priors=priors / priors.sum())


@torch_on_one_thread()
def train_tanh(
    data: Dataset,
    lang: Lang,
    source: Path,
    out: Path,
    options: TanhOptions,
    workers: Workers,
    held_out: Collection[str] = (),
) -> None:
    """Run again after an interruption, it goes on from its last iteration. `options.stage` starts later still."""
    require_files(source / "ali.1.gz", source / "final.mdl", source / "tree")
    inputs = sorted([*source.glob("ali.*.gz"), *source.glob("trans.*"), source / "final.mdl"])
    journal = _Journal(out, hash_of([options.but(stage=0, cleanup=True), *map(digest, inputs), *data.items, *held_out]))
    stage = options.stage if options.stage > _LDA else journal.stage
    if stage == journal.stage > _LDA:
        log.info("  resuming at stage %d", stage)
    for path in (source / "tree", lang.folder / "phones.txt"):
        copy(path, out / path.name)
    write_lines(out / "num_jobs", [str(read_num_jobs(source) or 1)])

    frames = cache(lambda how: LabelledFrames(data, source, out, how, workers))
    lda, egs = options.for_lda(), options.for_egs()
    if stage <= _LDA:
        get_lda(frames(InputOptions.among(dict(lda))), lang.phone_list("silence"), out, lda)
        journal.reached(_EXAMPLES)
    if stage <= _EXAMPLES and not options.egs_dir:
        journal.reached(_NETWORK, *get_egs(frames(InputOptions.among(dict(egs))), out, egs, held_out))
    frames.cache_clear()

    trainer = TanhTrainer(out, options, workers)
    schedule = trainer.schedule
    if schedule.final_layers < options.num_hidden_layers:
        log.warning("%d iterations leave time for only %d hidden layers", schedule.total, schedule.final_layers)
    if stage <= _NETWORK:
        transitions = TransitionModel.build(lang.topology, read_object(source / "tree", Tree.read))
        if not np.array_equal(transitions.tuples, read_object(source / "final.mdl", TransitionModel.read).tuples):
            raise SenoneError(f"does not have the phones and topology of {source}", lang.folder)
        trainer.write(0, trainer.initial(transitions))
    if stage <= _TRANSITIONS:
        journal.reached(0, trainer.write(0, _with_counts(trainer.read(0), source, options.prior_power)))
    if iterations := range(max(stage, 0), schedule.total):
        model = trainer.read(iterations[0])
        with progress("network", len(iterations)) as advance:
            for iteration in iterations:
                model = trainer.iterate(iteration, model)
                journal.reached(iteration + 1, trainer.write(iteration + 1, model))
                advance(1)
    if stage <= schedule.total:
        trainer.write("final", trainer.combine())
    journal.reached(schedule.total + 1)
    kept = [f"{number}.mdl" for number in (*range(0, schedule.total, _KEEP_EVERY), *schedule.combined)]
    journal.close(kept if options.cleanup else None)
