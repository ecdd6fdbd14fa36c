"""The course of chain training: iterations, each of one or more jobs whose models are averaged, and learning rates."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.training.chain_examples import Minibatches, Share
from senone.training.chain_options import TrainerOptions

_WARM_UP, _COOL_DOWN = 0.05, 0.7  # shares of the run in which Muon's and AdamW's rates rise from, and fall to, 0
_COMBINED_SHARE = 0.1


class Job(NamedTuple):
    iteration: int
    number: int
    """Within the iteration."""


class Step(NamedTuple):
    number: int
    """How many come before it."""
    job: Job
    done: float
    """The share of all training that is over."""
    minibatches: Minibatches | list[list[Share]]
    place: int
    """Of its own among those."""

    @property
    def shares(self) -> list[Share]:
        return self.minibatches[self.place]

    def alone(self) -> "Step":
        """Without the other minibatches."""
        return self._replace(minibatches=[self.shares], place=0)


@dataclass(frozen=True)
class Schedule:
    options: TrainerOptions
    frames_per_pass: int

    @cached_property
    def jobs(self) -> list[int]:
        """How many each iteration has. Their number grows evenly."""
        options, first, last = self.options, self.options.num_jobs_initial, self.options.num_jobs_final
        per_pass = self.frames_per_pass // options.frames_per_iter + 1 if options.frames_per_iter else 1
        if last > per_pass * options.subsampling:
            raise SenoneError(
                f"an epoch fills only {per_pass * options.subsampling} jobs, not {last}: "
                "ask for fewer final jobs, or for fewer frames in an iteration"
            )
        count = max(1, int(2 * per_pass * options.passes / (first + last)))
        return [int(0.5 + first + (last - first) * iteration / count) for iteration in range(count)]

    def steps(self, minibatches: Callable[[int], Minibatches], first_iteration: int = 0) -> Iterator[Step]:
        """The jobs take the passes' minibatches in turn, in equal parts."""
        jobs = [Job(iteration, number) for iteration, count in enumerate(self.jobs) for number in range(count)]
        numbers = itertools.count()
        for passes in range(math.ceil(self.options.passes)):
            batches = minibatches(passes)
            for index in range(len(batches)):
                if (done := (passes + (index + 0.5) / len(batches)) / self.options.passes) < 1:
                    step = Step(next(numbers), jobs[int(done * len(jobs))], done, batches, index)
                    if step.job.iteration >= first_iteration:
                        yield step

    def rate(self, step: Step) -> float:
        """Natural gradient's learning rate; for the others, what their own are multiplied by."""
        options, iteration = self.options, step.job.iteration
        if options.optimiser != "natural-gradient":
            return min(step.done / _WARM_UP, 1, (1 - step.done) / _COOL_DOWN)
        done = 1 if 0 < iteration == len(self.jobs) - 1 else sum(self.jobs[:iteration]) / sum(self.jobs)
        first, last = options.initial_effective_lrate, options.final_effective_lrate
        return self.jobs[iteration] * first * (last / first) ** done

    @cached_property
    def combined(self) -> list[int]:
        """The models, newest first, that the final one may be an average of. Iteration n makes model n + 1."""
        last, count = len(self.jobs), int(_COMBINED_SHARE * len(self.jobs)) + 1
        spread = np.linspace(last, last + 1 - count, min(count, self.options.max_models_combine))
        return spread.round().astype(int).tolist()
