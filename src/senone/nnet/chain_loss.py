"""Lattice-free MMI (Povey et al., 2016) as a PyTorch loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.fst.files import read_fst
from senone.fst.fst import Fst
from senone.nnet.devices import runs_triton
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


class _Sums(NamedTuple):
    objective: Tensor
    wanted: Tensor
    """The numerators' posteriors."""
    expected: Tensor
    """The denominator's."""
    lengths: Tensor


class _Known(torch.autograd.Function):
    """A scalar whose value and gradients are already worked out: `apply(value, gradients, *tensors)`."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *tensors: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        unscaled = not scale.is_cuda and scale == 1
        return None, None, *(gradient if unscaled else gradient * scale for gradient in ctx.gradients)


def _checked(lengths: np.ndarray) -> np.ndarray:
    if (lengths < 0).any():
        raise SenoneError("a numerator is longer than the scores, has other pdfs, or is not in order of time")
    return lengths


class ChainLoss:
    """It runs where the scores are: in Numba on the processor, and in Triton on a GPU."""

    def __init__(
        self,
        graph: Fst | str | PathLike[str],
        leaky_hmm_coefficient: float = 0.1,
        xent_regularize: float = 0.1,
        l2_regularize: float = 0,
    ):
        """`graph` is the denominator, or a `den.fst`."""
        self._graph = graph if isinstance(graph, Fst) else read_fst(Path(graph))
        self.denominator = Denominator.of(self._graph)
        self.leak, self.xent_regularize, self.l2_regularize = leaky_hmm_coefficient, xent_regularize, l2_regularize
        self._gpu_denominator = cache(self._gpu_denominator)  # type: ignore[method-assign]

    def __call__(
        self, scores: Tensor, numerators: Sequence[Fst], xent: Tensor | None = None, weights: Tensor | None = None
    ) -> ChainResult:
        """`scores` and the log-probabilities `xent` are [time, batch, pdfs].

        Each numerator sets the length of its sequence, and frames past that are ignored. `weights` [time, batch]
        scale each frame's derivatives, and nothing else.
        """
        if scores.ndim != 3 or scores.shape[1] != len(numerators) or scores.shape[2] < self.denominator.num_pdfs:
            expected = f"[time, {len(numerators)}, {self.denominator.num_pdfs}]"
            raise SenoneError(f"scores must be {expected}, not {list(scores.shape)}")
        with torch.autocast(scores.device.type, enabled=False), torch.cuda.device_of(scores):
            return self._result(scores, numerators, xent, weights)

    def _result(
        self, scores: Tensor, numerators: Sequence[Fst], xent: Tensor | None, weights: Tensor | None
    ) -> ChainResult:
        values = scores.detach().float().contiguous()
        sums = self._on_gpu(values, numerators) if runs_triton(values) else self._on_cpu(values.cpu(), numerators)
        objective, wanted, gradient, lengths = (part.to(scores.device) for part in sums)
        loss = self._penalise(values, lengths, gradient.sub_(wanted)) - objective
        tensors, gradients, xent_objective = [scores], [gradient], 0.0
        if xent is not None:
            xent_objective = float(wanted.ravel() @ xent.detach().float().ravel())
            loss -= self.xent_regularize * xent_objective
            tensors.append(xent)
            gradients.append(wanted.mul_(-self.xent_regularize))
        if weights is not None:
            gradients = [part.mul_(weights[..., None]) for part in gradients]
        return ChainResult(
            _Known.apply(loss, gradients, *tensors), float(objective), xent_objective, int(lengths.sum())
        )

    def _on_cpu(self, scores: Tensor, numerators: Sequence[Fst]) -> _Sums:
        values, wanted = scores.numpy(), np.zeros(scores.shape, np.float32)
        found = [numerator(graph, values, index, wanted) for index, graph in enumerate(numerators)]
        lengths = _checked(np.array([length for _, length in found]))
        log_probs, expected = denominator(self.denominator, values, lengths, self.leak)
        objective = sum(log_prob for log_prob, _ in found) - log_probs.sum()
        return _Sums(*map(torch.as_tensor, (objective, wanted, expected, lengths)))

    def _gpu_denominator(self, device: torch.device) -> Any:
        from senone.nnet.gpu_sums import GpuDenominator

        return GpuDenominator(self._graph, self.leak, device)

    def _on_gpu(self, scores: Tensor, numerators: Sequence[Fst]) -> _Sums:
        from senone.nnet import gpu_sums

        log_probs, wanted, counts = gpu_sums.numerators(numerators, scores)
        lengths = torch.from_numpy(_checked(counts)).to(scores.device)
        rivals, expected = self._gpu_denominator(scores.device)(scores, lengths)
        return _Sums((log_probs - rivals).sum(), wanted, expected, lengths)

    def _penalise(self, values: Tensor, lengths: Tensor, gradient: Tensor) -> Tensor | float:
        """The L2 penalty, and one on scores so large that the denominator clamps them. Adds to `gradient`."""
        lowest, highest = values.aminmax()
        if not self.l2_regularize and max(highest, -lowest) <= LARGEST_SCORE:
            return 0.0
        values = values * (torch.arange(len(values), device=values.device)[:, None] < lengths)[..., None]
        excess = values - values.clamp(-LARGEST_SCORE, LARGEST_SCORE)
        gradient += self.l2_regularize * values + 2 * _OUT_OF_RANGE_PENALTY * excess
        squares, excess_squares = (part.square().sum(dtype=torch.float64) for part in (values, excess))
        return 0.5 * self.l2_regularize * squares + _OUT_OF_RANGE_PENALTY * excess_squares
