"""The steps of chain training, wherever they are taken: here, in a job on another machine, or in a team."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.nnet.natural_gradient import NaturalGradient
from senone.nnet.network import Network
from senone.nnet.optimisers import Key, Pace
from senone.runtime.workers import Workers, keep_freed_memory
from senone.training.chain_examples import ChainExamples, Share
from senone.training.chain_schedule import Schedule, Step
from senone.training.chain_trainer import ChainTrainer, Cut
from senone.training.descent import Descent, Totals
from senone.training.team import Team

_ORTHONORMAL_PERIOD = 4


class ChainDescent(Descent[Share | Cut]):
    def __init__(self, trainer: ChainTrainer, schedule: Schedule, workers: Workers, bookkeeping: Iterable[Tensor] = ()):
        """For a GPU, the workers only cut examples ahead."""
        stepping = Workers() if trainer.on_gpu else workers.here
        self._cutters = workers.here if trainer.on_gpu else None
        super().__init__(trainer.backend.parameters, trainer.optimiser, trainer.loss, stepping, bookkeeping)
        self.trainer, self.schedule, self._team = trainer, schedule, workers.team

    def ready(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Sequence[Share | Cut]]]:
        """Each with the shares that are this process's, when the trainer is prepared for it."""

        def with_shares(step: Step) -> tuple[Step, Sequence[Share | Cut]]:
            shares = self._team.own(step.shares) if self._team else step.shares
            return step, list(map(self.trainer.cut, shares)) if self._cutters else shares

        for step, shares in (self._cutters or Workers()).map(with_shares, steps):
            self.steps = step.number  # it is so already, unless steps were left out
            self.trainer.prepare(step.shares, step.number, step.done)
            yield step, shares

    def take(self, steps: Iterable[Step]) -> Iterator[Totals]:
        for step, shares in self.ready(steps):
            iteration, num_chunks = step.job.iteration, sum(len(share.chunks) for share in step.shares)
            l2_weight = num_chunks / self.schedule.jobs[iteration]
            caution = 1 if iteration else 0.5**0.5
            totals = self.step(shares, Pace(self.schedule.rate(step), l2_weight=l2_weight, caution=caution))
            if self.steps % _ORTHONORMAL_PERIOD == 0:
                self.trainer.constrain(self.workers)
            yield totals

    def gradients(self, shares: Sequence[Share | Cut]) -> tuple[dict[Key, Tensor], Totals]:
        """In a team, the first member alone has an optimiser at work, so the members can't drift apart."""
        if not (team := self._team):
            return super().gradients(shares)
        team.broadcast([parameter.detach() for parameter in self.parameters.values()])
        if shares:
            gradients, totals = super().gradients(shares)
        else:
            gradients, totals = {key: torch.zeros_like(values) for key, values in self.parameters.items()}, Totals()
        team.add_up(list(gradients.values()))
        natural = self.optimiser if isinstance(self.optimiser, NaturalGradient) else None
        for theirs, samples in team.gathered((totals, natural.samples() if natural and team.rank else []))[1:]:
            totals.merge(theirs)
            if natural:
                natural.add_samples(samples)
        return gradients, totals


def assist(network: Network, examples: ChainExamples, first_iteration: int, steps_done: int, team: Team) -> None:
    """Give the first member this one's gradients for each step."""
    keep_freed_memory()
    trainer, schedule = ChainTrainer(network, examples, team.size), Schedule(examples.options, examples.num_inputs)
    descent = ChainDescent(trainer, schedule, replace(team.workers, team=team))
    steps = schedule.steps(trainer.minibatches, first_iteration)
    for _, shares in descent.ready(step for step in steps if step.number >= steps_done):
        descent.gradients(shares)


class Trained(NamedTuple):
    state: list[np.ndarray]
    """The parameters, and then the optimiser's own."""
    totals: Totals
    skipped: int


def train_job(
    network: Network, schedule: Schedule, start: list[np.ndarray], job: tuple[ChainExamples, list[Step]]
) -> Trained:
    """One of an iteration's jobs. It gives what taking its steps in the run's own process would."""
    keep_freed_memory()
    examples, steps = job
    descent = ChainDescent(ChainTrainer(deepcopy(network), examples), schedule, Workers())
    descent.set_state(start)
    totals = Totals()
    for found in descent.take(steps):
        totals.merge(found)
    return Trained([tensor.cpu().numpy() for tensor in descent.state], totals, descent.skipped)


class Averaging:
    """The jobs of an iteration each start from its model, and the next one is their average.

    The optimiser's `state` goes on from the first of the jobs that are averaged.
    """

    def __init__(self, parameters: Iterable[Tensor], state: Sequence[Tensor]):
        self.parameters = [parameter.detach() for parameter in parameters]
        self._live = [*self.parameters, *state]
        self.start, self._next = ([tensor.clone() for tensor in self._live] for _ in range(2))
        self.sums = self._next[: len(self.parameters)]
        self.tally = torch.zeros(2, dtype=torch.float64)
        """How many jobs are in the sums, and the best of their objectives."""
        self.state = [*self.start, *self._next, self.tally]

    def end_job(self, objective: float, margin: float) -> None:
        count, best = self.tally.tolist()
        if not count or objective > best + margin:
            count, best = 0, objective
        if not count or objective > best - margin:
            if count:
                torch._foreach_add_(self.sums, self.parameters)
            else:
                _copy(self._next, self._live)
            self.tally.copy_(torch.tensor([count + 1, max(best, objective)]))
        _copy(self._live, self.start)

    def end_iteration(self) -> float:
        """Returns the length of the change, as a share of the parameters'."""
        torch._foreach_div_(self.sums, self.tally[0].item())
        change = sum(float(new.dist(old)) ** 2 for new, old in zip(self.sums, self.start, strict=False))
        size = sum(float(new.norm()) ** 2 for new in self.sums) + 1e-20
        _copy(self._live, self._next)
        _copy(self.start, self._next)
        self.tally.zero_()
        return (change / size) ** 0.5


def _copy(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
