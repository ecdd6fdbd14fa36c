"""Lattice-free MMI (Povey et al., 2016) as a PyTorch loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.fst.fst import Fst
from senone.nnet.forward_backward import LARGEST_SCORE, Denominator, denominator, numerator

_OUT_OF_RANGE_PENALTY = 0.01


@dataclass(frozen=True)
class ChainResult:
    """All are sums over the batch."""

    loss: Tensor
    """To be minimised: the objectives, negated and weighted, and the penalties."""
    objective: float
    """log p(numerator) - log p(denominator)."""
    xent_objective: float
    num_frames: int


class _Known(torch.autograd.Function):
    """A scalar whose value and gradients are already worked out: `apply(value, gradients, *tensors)`."""

    @staticmethod
    def forward(ctx: Any, value: float, gradients: list[Tensor], *tensors: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (
            None,
            None,
            *(gradient if scale == 1 else gradient * scale.item() for gradient in ctx.gradients),
        )


class ChainLoss:
    def __init__(
        self,
        graph: Fst,
        leaky_hmm_coefficient: float = 0.1,
        xent_regularize: float = 0.1,
        l2_regularize: float = 0,
    ):
        """`graph` is the denominator, as in `den.fst`."""
        self.denominator = Denominator.of(graph)
        self.leak, self.xent_regularize, self.l2_regularize = (
            leaky_hmm_coefficient,
            xent_regularize,
            l2_regularize,
        )

    def __call__(self, scores: Tensor, numerators: Sequence[Fst], xent: Tensor | None = None) -> ChainResult:
        """`scores` and the log-probabilities `xent` are [time, batch, pdfs].

        Each numerator sets the length of its sequence, and frames past that are ignored.
        """
        if scores.ndim != 3 or scores.shape[1] != len(numerators) or scores.shape[2] < self.denominator.num_pdfs:
            expected = f"[time, {len(numerators)}, {self.denominator.num_pdfs}]"
            raise SenoneError(f"scores must be {expected}, not {list(scores.shape)}")
        values = scores.detach().float().cpu().contiguous().numpy()
        wanted = np.zeros(values.shape, np.float32)
        found = [numerator(graph, values, index, wanted) for index, graph in enumerate(numerators)]
        lengths = np.array([length for _, length in found])
        if (lengths < 0).any():
            raise SenoneError("a numerator is longer than the scores, has other pdfs, or is not in order of time")
        log_probs, gradient = denominator(self.denominator, values, lengths, self.leak)
        objective = sum(log_prob for log_prob, _ in found) - log_probs.sum()
        gradient -= wanted
        loss = -objective + self._penalise(values, lengths, gradient)

        tensors, gradients, xent_objective = [scores], [torch.from_numpy(gradient).to(scores)], 0.0
        if xent is not None:
            targets = torch.from_numpy(wanted).to(xent)
            xent_objective = float(targets.ravel() @ xent.detach().ravel())
            loss -= self.xent_regularize * xent_objective
            tensors.append(xent)
            gradients.append(targets.mul_(-self.xent_regularize))
        return ChainResult(_Known.apply(loss, gradients, *tensors), objective, xent_objective, int(lengths.sum()))

    def _penalise(self, values: np.ndarray, lengths: np.ndarray, gradient: np.ndarray) -> float:
        """The L2 penalty, and one on scores so large that the denominator clamps them. Adds to `gradient`."""
        if not self.l2_regularize and max(values.max(), -values.min()) <= LARGEST_SCORE:
            return 0.0
        values = values * (np.arange(len(values))[:, None] < lengths)[..., None]
        excess = values - values.clip(-LARGEST_SCORE, LARGEST_SCORE)
        gradient += self.l2_regularize * values + 2 * _OUT_OF_RANGE_PENALTY * excess
        return float(
            0.5 * self.l2_regularize * np.vdot(values, values) + _OUT_OF_RANGE_PENALTY * np.vdot(excess, excess)
        )
