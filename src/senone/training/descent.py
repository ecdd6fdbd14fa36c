"""The one training loop: gradient steps over minibatches, with checkpoints."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.nnet.optimisers import Key, Optimiser, Pace
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.training.checkpoints import Checkpoint

Share = TypeVar("Share")

_MOST_SKIPPED_IN_A_ROW = 20


@dataclass
class Totals:
    """Objectives, summed over frames."""

    frames: float = 0
    objective: float = 0
    auxiliary: float = 0

    def merge(self, other: "Totals") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))

    def per_frame(self) -> tuple[float, float]:
        return self.objective / max(self.frames, 1), self.auxiliary / max(self.frames, 1)


class Descent(Generic[Share]):
    """Each worker takes a share of the minibatch through the network, and the gradients are added in order.

    The shares are fixed by the data, so the number of workers does not change the result.
    """

    def __init__(
        self,
        parameters: Mapping[Key, Tensor],
        optimiser: Optimiser,
        loss: Callable[[Share], tuple[Tensor, Totals]],
        workers: Workers,
        bookkeeping: Iterable[Tensor] = (),
    ):
        """`bookkeeping` is the caller's own state, which checkpoints hold too."""
        self.parameters, self.optimiser, self.loss, self.workers = parameters, optimiser, loss, workers
        self.steps = self.skipped = self._skipped_in_a_row = 0
        self.state = [*(parameter.detach() for parameter in parameters.values()), *optimiser.state, *bookkeeping]

    def _gradients_of(self, share: Share) -> tuple[Sequence[Tensor], Totals]:
        loss, totals = self.loss(share)
        gradients = torch.autograd.grad(loss, list(self.parameters.values()), allow_unused=True, materialize_grads=True)
        if not (loss + torch.stack([gradient.sum() for gradient in gradients]).sum()).isfinite():
            totals.objective = np.nan
        return gradients, totals

    def gradients(self, shares: Sequence[Share]) -> tuple[dict[Key, Tensor], Totals]:
        results = self.workers.map(self._gradients_of, shares)
        sums, total = next(results)
        for gradients, totals in results:
            sums = [mine.add_(theirs) for mine, theirs in zip(sums, gradients, strict=True)]
            total.merge(totals)
        return dict(zip(self.parameters, sums, strict=True)), total

    def step(self, shares: Sequence[Share], pace: Pace) -> Totals:
        """One update. If the objective or a gradient is not finite, it is skipped and counted."""
        gradients, total = self.gradients(shares)
        if np.isfinite(total.objective):
            self.optimiser.step(gradients, pace._replace(number=self.steps), self.workers)
            self._skipped_in_a_row = 0
        else:
            total = Totals()
            self.skipped += 1
            self._skipped_in_a_row += 1
            if self._skipped_in_a_row > _MOST_SKIPPED_IN_A_ROW:
                raise SenoneError("training has diverged: try a lower learning rate")
        self.steps += 1
        return total

    def evaluate(self, shares: Iterable[Share]) -> Totals:
        def totals(share: Share) -> Totals:
            with torch.no_grad():
                return self.loss(share)[1]

        return self.workers.reduce(totals, shares)

    def set_state(self, arrays: Iterable[np.ndarray]) -> None:
        """Of the first tensors, if there are fewer `arrays`."""
        for tensor, values in zip(self.state, arrays, strict=False):
            tensor.copy_(torch.from_numpy(values))

    def save(self, checkpoint: Checkpoint) -> None:
        """If it is a while since that was last done."""
        if checkpoint.is_due:
            arrays = {str(index): tensor.cpu().numpy() for index, tensor in enumerate(self.state)}
            checkpoint.save({"counters": [self.steps, self.skipped]} | arrays)

    def resume(self, checkpoint: Checkpoint) -> None:
        counters, *arrays = checkpoint.load().values() or [np.zeros(2)]
        if [array.shape for array in arrays] == [tensor.shape for tensor in self.state]:
            self.set_state(arrays)
            self.steps, self.skipped = map(int, counters)
            log.info("  resuming after step %d", self.steps)
