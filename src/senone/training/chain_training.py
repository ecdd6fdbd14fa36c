"""The stage that trains a network with LF-MMI. It fills a folder with `final.mdl` and `history.json`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import dropwhile, groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import read_object, write_object
from senone.nnet.files import NetworkModel
from senone.nnet.layers import FixedAffineLayer
from senone.nnet.network import Network
from senone.nnet.optimisers import Pace
from senone.nnet.xconfig import Xconfig
from senone.runtime.progress import log, progress
from senone.runtime.workers import Workers, keep_freed_memory, torch_on_one_thread
from senone.training.chain_examples import ChainExamples, Share
from senone.training.chain_schedule import Job, Schedule, Step
from senone.training.chain_trainer import ChainTrainer, Cut, estimate_input_transform
from senone.training.descent import Descent, Totals
from senone.training.history import History, Iteration

CHECKPOINT = "checkpoint.npz"
_ORTHONORMAL_PERIOD = 4
_REPORTS = 8
_CHUNKS_FOR_ITERATIONS = 256
_WORST_AVERAGED = 1.0
"""A job whose objective is this much below the best one's, for each frame, is left out of the average."""


@torch_on_one_thread()
def initial_network(config: Xconfig, examples: ChainExamples, num_pdfs: int, workers: Workers) -> Network:
    """With its fixed affine layers estimated."""
    for layer in config.layers:
        if isinstance(layer, FixedAffineLayer):
            estimate_input_transform(config.network, layer, examples, num_pdfs, workers)
    return config.network


class _Averaging:
    """The jobs of an iteration each start from its model, and the next one is their average."""

    def __init__(self, parameters: Iterable[Tensor]):
        self.parameters = [parameter.detach() for parameter in parameters]
        self.start, self.sums = ([parameter.clone() for parameter in self.parameters] for _ in range(2))
        self.tally = torch.zeros(2, dtype=torch.float64)
        """How many jobs are in the sums, and the best of their objectives."""
        self.state = [*self.start, *self.sums, self.tally]

    def end_job(self, objective: float, margin: float) -> None:
        count, best = self.tally.tolist()
        if not count or objective > best + margin:
            count, best = 0, objective
        if not count or objective > best - margin:
            for total, parameter in zip(self.sums, self.parameters, strict=True):
                total.add_(parameter) if count else total.copy_(parameter)
            self.tally.copy_(torch.tensor([count + 1, max(best, objective)]))
        torch._foreach_copy_(self.parameters, self.start)

    def end_iteration(self) -> float:
        """Returns the length of the change, as a share of the parameters'."""
        count, change, size = self.tally[0].item(), 0.0, 1e-20
        for total, parameter, start in zip(self.sums, self.parameters, self.start, strict=True):
            torch.div(total, count, out=parameter)
            change, size = change + float(parameter.dist(start)) ** 2, size + float(parameter.norm()) ** 2
            start.copy_(parameter)
        self.tally.zero_()
        return (change / size) ** 0.5


class ChainTraining:
    """`keeps` says which iterations' models to leave in the folder, as `N.mdl`."""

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
        self.trainer = trainer = ChainTrainer(model.network, examples[0])
        self.workers = Workers() if trainer.on_gpu else workers
        self._cutters = workers if trainer.on_gpu else None
        self.schedule = Schedule(trainer.options, examples[0].num_inputs)
        self._averaging = _Averaging(trainer.backend.parameters.values())
        self._rows = np.full((len(self.schedule.jobs), len(Iteration._fields)), np.nan)
        self._sums = np.zeros((2, 3))
        """The totals of the job under way, and of its iteration's earlier ones."""
        state = *self._averaging.state, torch.from_numpy(self._rows), torch.from_numpy(self._sums)
        self.descent = Descent(trainer.backend.parameters, trainer.optimiser, trainer.loss, self.workers, state)
        self._samples = [trainer.sample(part, _CHUNKS_FOR_ITERATIONS) for part in examples]

    def _model_file(self, number: int) -> Path:
        return self.out / f"{number}.mdl"

    def _write(self, path: Path, network: Network) -> None:
        write_object(path, NetworkModel(self.transitions, network, np.empty(0)).write)

    def _stored_network(self, number: int) -> Network:
        return read_object(self._model_file(number), NetworkModel.read).network

    def _step(self, step: Step, shares: Sequence[Share | Cut]) -> None:
        (iteration, _), descent = step.job, self.descent
        num_jobs, num_chunks = self.schedule.jobs[iteration], sum(len(share.chunks) for share in step.shares)
        self.trainer.prepare(step.shares, descent.steps, step.done)
        pace = Pace(self.schedule.rate(step), l2_weight=num_chunks / num_jobs, caution=1 if iteration else 0.5**0.5)
        self._sums[0] += astuple(descent.step(shares, pace))
        if descent.steps % _ORTHONORMAL_PERIOD == 0:
            self.trainer.constrain(self.workers)
        descent.checkpoint(self.out / CHECKPOINT)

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

    def _steps_from(self, first_iteration: int) -> Iterator[tuple[int, Step, Sequence[Share | Cut]]]:
        """Each with its count, and its shares: for a GPU, cut ahead by the workers."""
        steps = enumerate(self.schedule.steps(self.trainer.minibatches), 1)
        steps = dropwhile(lambda pair: pair[1].job.iteration < first_iteration, steps)  # type: ignore[assignment]

        def ready(pair: tuple[int, Step]) -> tuple[int, Step, Sequence[Share | Cut]]:
            count, step = pair
            ahead = self._cutters and count > self.descent.steps
            return count, step, list(map(self.trainer.cut, step.shares)) if ahead else step.shares

        return (self._cutters or Workers()).map(ready, steps)

    def _descend(self, first_iteration: int) -> None:
        """What a checkpoint has behind it is passed over. It was saved after a step, and before its job's end."""
        descent, done = self.descent, 0.0
        with progress("network", 1) as advance:
            for _, of_iteration in groupby(self._steps_from(first_iteration), lambda item: item[1].job.iteration):
                for job, of_job in groupby(of_iteration, lambda item: item[1].job):
                    for count, step, shares in of_job:
                        if count > descent.steps:
                            descent.steps = count - 1  # it is so already, unless iterations were left out
                            self._step(step, shares)
                        advance(step.done - done)
                        done = step.done
                    if count >= descent.steps:
                        self._end_job(job)
                if count >= descent.steps:
                    self._end_iteration(step)

    def _combine(self) -> int:
        """Take the average of as many of the last models as does best on the held-out examples."""
        backend, parameters = self.trainer.backend, self._averaging.parameters
        numbers = [number for number in self.schedule.combined if self._model_file(number).exists()]
        if len(numbers) < 2:
            return 1
        shares, best = self.trainer.sample(self.held_out), (-np.inf, 1, parameters)
        for count, number in enumerate(numbers, 1):
            mean = [parameter.clone() for parameter in parameters]
            backend.load(self._stored_network(number))
            torch._foreach_lerp_(parameters, mean, 1 - 1 / count)
            if (objective := self.descent.evaluate(shares).objective) > best[0]:
                best = objective, count, [parameter.clone() for parameter in parameters]
        torch._foreach_copy_(parameters, best[2])
        return best[1]

    @torch_on_one_thread()
    def run(self, first_iteration: int = 0) -> History:
        """From the folder's checkpoint, or else from the model as it was given, as that of `first_iteration`."""
        trainer, descent, schedule = self.trainer, self.descent, self.schedule
        if self.keeps(0) and not first_iteration:
            self._write(self._model_file(0), trainer.network)
        keep_freed_memory()
        descent.resume(self.out / CHECKPOINT)
        sizes = trainer.network.num_parameters, trainer.options.passes, trainer.backend.device
        log.info("  %d parameters, %g passes, device %s", *sizes)
        self._descend(first_iteration)
        if descent.skipped:
            log.warning("%d of %d steps were skipped: their gradients were not finite", descent.skipped, descent.steps)

        combined, shares = self._combine(), [trainer.sample(part) for part in (trainer.examples, self.held_out)]
        self._write(self.out / "final.mdl", trainer.finished_network(shares[0], self.workers))
        final = [objective for part in shares for objective in descent.evaluate(part).per_frame()]
        iterations = [Iteration(*row) for row in self._rows.tolist() if not np.isnan(row[0])]
        history = History(iterations, History.objectives_of(final), combined, descent.steps, descent.skipped)
        history.write(self.out)
        (self.out / CHECKPOINT).unlink(missing_ok=True)
        for number in (number for number in schedule.combined if not self.keeps(number)):
            self._model_file(number).unlink(missing_ok=True)
        return history
