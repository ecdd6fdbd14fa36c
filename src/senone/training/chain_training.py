"""The stage that trains a network with LF-MMI. It fills a folder with `final.mdl` and its `History`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import torch

from senone.errors import SenoneError
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import read_object, write_object
from senone.nnet.files import NetworkModel
from senone.nnet.layers import FixedAffineLayer
from senone.nnet.network import Network
from senone.nnet.xconfig import Xconfig
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers, keep_freed_memory, torch_on_one_thread
from senone.training.chain_examples import ChainExamples
from senone.training.chain_jobs import Averaging, ChainDescent, Trained, assist, train_job
from senone.training.chain_schedule import Job, Schedule, Step
from senone.training.chain_trainer import ChainTrainer, estimate_input_transform
from senone.training.checkpoints import Checkpoint
from senone.training.descent import Totals
from senone.training.history import History, Iteration

CHECKPOINT = "checkpoint.npz"
_REPORTS = 8
_CHUNKS_FOR_ITERATIONS = 256
_WORST_AVERAGED = 1.0
"""A job whose objective is this much below the best one's, for each frame, is left out of the average."""


@torch_on_one_thread()
def initial_network(config: Xconfig, examples: ChainExamples, num_pdfs: int, workers: Workers) -> Network:
    """With its fixed affine layers estimated."""
    for layer in config.layers:
        if isinstance(layer, FixedAffineLayer) and not layer.is_given:
            estimate_input_transform(config.network, layer, examples, num_pdfs, workers.here)
    return config.network


class ChainTraining:
    """`keeps` says which iterations' models to leave in the folder, as `N.mdl`."""

    @torch_on_one_thread()
    def __init__(
        self,
        model: NetworkModel,
        examples: tuple[ChainExamples, ChainExamples],
        out: Path,
        workers: Workers,
        keeps: Callable[[int], bool] = lambda number: False,
    ):
        self.transitions: TransitionModel = model.transitions
        self.out, self.keeps, self.held_out = out, keeps, examples[1]
        self._cluster, self._team = workers.cluster, workers.team
        self.trainer = trainer = ChainTrainer(model.network, examples[0], self._team.size if self._team else 1)
        self.schedule = Schedule(trainer.options, examples[0].num_inputs)
        has_jobs = max(self.schedule.jobs) > 1
        self._averaging = Averaging(trainer.backend.parameters.values(), trainer.optimiser.state if has_jobs else [])
        self._rows = np.full((len(self.schedule.jobs), len(Iteration._fields)), np.nan)
        self._sums = np.zeros((2, 3))
        """The totals of the job under way, and of its iteration's earlier ones."""
        state = *self._averaging.state, torch.from_numpy(self._rows), torch.from_numpy(self._sums)
        self.descent = ChainDescent(trainer, self.schedule, workers, state)
        self.workers, self._checkpoint = self.descent.workers, Checkpoint(out / CHECKPOINT)
        self._samples = [trainer.sample(part, _CHUNKS_FOR_ITERATIONS) for part in examples]

    def _model_file(self, number: int) -> Path:
        return self.out / f"{number}.mdl"

    def _write(self, path: Path, network: Network) -> None:
        write_object(path, NetworkModel(self.transitions, network, np.empty(0)).write)

    def _stored_network(self, number: int) -> Network:
        return read_object(self._model_file(number), NetworkModel.read).network

    def _end_job(self, job: Job) -> None:
        # Models that begin with random parameters drift too far apart to be averaged, so the best one goes on.
        self._averaging.end_job(Totals(*self._sums[0]).per_frame()[0], _WORST_AVERAGED if job.iteration else 0)
        self._sums[:] = np.zeros(3), self._sums.sum(axis=0)

    def _end_iteration(self, step: Step) -> None:
        if not all(parameter.isfinite().all() for parameter in self._averaging.sums):
            (self.out / CHECKPOINT).unlink(missing_ok=True)
            raise SenoneError("training has diverged: try a lower learning rate")
        number, options, count = step.job.iteration + 1, self.trainer.options, len(self.schedule.jobs)
        change, held_out = self._averaging.end_iteration(), self.descent.evaluate(self._samples[1]).per_frame()
        unit = {"muon": options.learning_rate, "adamw": options.adam_learning_rate}.get(options.optimiser, 1)
        course = step.done * options.passes, self.schedule.jobs[number - 1], unit * self.schedule.rate(step), change
        self._rows[number - 1] = row = Iteration(number, *course, *Totals(*self._sums[1]).per_frame(), *held_out)
        self._sums[:] = 0
        if number * _REPORTS // count > (number - 1) * _REPORTS // count:
            log.info("  pass %.3g: objective %.3f in training, %.3f held out", row.passes, row.train, row.held_out)
        if self.keeps(number) or (number in self.schedule.combined and len(self.schedule.combined) > 1):
            self._write(self._model_file(number), self.trainer.finished_network(self._samples[0][:4], self.workers))

    def _trained_elsewhere(self, jobs: list[list[Step]]) -> Iterator[Trained]:
        """The jobs of an iteration, side by side."""
        assert self._cluster
        trainer, start = self.trainer, [tensor.cpu().numpy() for tensor in self._averaging.start]
        alone = ([step.alone() for step in job] for job in jobs)
        tasks = ((trainer.examples.only(share for step in job for share in step.shares), job) for job in alone)
        return self._cluster.map(partial(train_job, trainer.network, self.schedule, start), tasks)

    def _iterate(self, jobs: list[list[Step]], advance: Callable[[Step], None]) -> None:
        """The first of `jobs` may start with the step after which the checkpoint was saved."""
        descent, num_jobs = self.descent, self.schedule.jobs[jobs[0][0].job.iteration]
        side_by_side = self._cluster and not self._team and num_jobs > 1
        new = [job for job in jobs if job[0].number >= descent.steps] if side_by_side else []
        elsewhere = self._trained_elsewhere(new) if new else iter(())
        for job in jobs:
            if new and job[0].number >= new[0][0].number:
                state, totals, skipped = next(elsewhere)
                descent.set_state(state)
                descent.steps, descent.skipped = job[-1].number + 1, descent.skipped + skipped
                outcomes: Iterable[tuple[Step, Totals]] = [(job[-1], totals)]
            else:
                steps = [step for step in job if step.number >= descent.steps]
                outcomes = zip(steps, descent.take(steps), strict=True)
            for step, totals in outcomes:
                self._sums[0] += astuple(totals)
                descent.save(self._checkpoint)
                advance(step)
            self._end_job(job[0].job)
        self._end_iteration(jobs[-1][-1])

    def _descend(self, first_iteration: int) -> None:
        trainer, steps_done = self.trainer, self.descent.steps
        if self._team:
            self._team.order(partial(assist, trainer.network, trainer.examples, first_iteration, steps_done))
        steps = self.schedule.steps(trainer.minibatches, first_iteration)
        steps = itertools.dropwhile(lambda step: step.number + 1 < steps_done, steps)
        if (first := next(steps, None)) is None:
            return
        done = first.done
        with progress("network", 1 - done) as advance:

            def advance_to(step: Step) -> None:
                nonlocal done
                advance(step.done - done)
                done = step.done

            for _, own in itertools.groupby(itertools.chain([first], steps), lambda step: step.job.iteration):
                self._iterate([list(job) for _, job in itertools.groupby(own, lambda step: step.job)], advance_to)

    def _combine(self) -> int:
        """Take the average of as many of the last models as does best on the held-out examples."""
        backend, parameters = self.trainer.backend, self._averaging.parameters
        numbers = [number for number in self.schedule.combined if self._model_file(number).exists()]
        if len(numbers) < 2:
            return 1
        shares = self.trainer.sample(self.held_out)
        best_objective, best_count, best = -np.inf, 1, parameters
        for count, number in enumerate(numbers, 1):
            mean = [parameter.clone() for parameter in parameters]
            backend.load(self._stored_network(number))
            torch._foreach_lerp_(parameters, mean, 1 - 1 / count)
            if (objective := self.descent.evaluate(shares).objective) > best_objective:
                best_objective, best_count, best = objective, count, [parameter.clone() for parameter in parameters]
        torch._foreach_copy_(parameters, best)
        return best_count

    @torch_on_one_thread()
    def run(self, first_iteration: int = 0) -> History:
        """From the folder's checkpoint, or else from the model as it was given, as that of `first_iteration`."""
        trainer, descent = self.trainer, self.descent
        if self.keeps(0) and not first_iteration:
            self._write(self._model_file(0), trainer.network)
        keep_freed_memory()
        descent.resume(self._checkpoint)
        sizes = trainer.network.num_parameters, trainer.options.passes, trainer.backend.device
        log.info("  %d parameters, %g passes, device %s", *sizes)
        self._descend(first_iteration)
        if descent.skipped:
            log.warning("%d of %d steps were skipped: their gradients were not finite", descent.skipped, descent.steps)

        combined = self._combine()
        shares = [trainer.sample(part) for part in (trainer.examples, self.held_out)]
        self._write(self.out / "final.mdl", trainer.finished_network(shares[0], self.workers))
        final = [objective for part in shares for objective in descent.evaluate(part).per_frame()]
        iterations = [Iteration(*row) for row in self._rows.tolist() if not np.isnan(row[0])]
        history = History(iterations, History.objectives_of(final), combined, descent.steps, descent.skipped)
        history.write(self.out)
        return history

    def clean_up(self) -> None:
        """Remove what only resuming needs."""
        (self.out / CHECKPOINT).unlink(missing_ok=True)
        for number in (number for number in self.schedule.combined if not self.keeps(number)):
            self._model_file(number).unlink(missing_ok=True)
