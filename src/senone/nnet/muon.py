"""Muon (Jordan et al., 2024) for hidden matrices, and AdamW for all else.

Muon steps along the momentum with its singular values flattened to 1, so that, as with natural gradient, no
direction learns much faster than another.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ADAM_BETAS = 0.9, 0.98


def orthogonalised(matrix: Tensor, steps: int = 5) -> Tensor:
    """Roughly U Vᵀ for `matrix` = U S Vᵀ."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T, steps).T
    a, b, c = _NEWTON_SCHULZ
    gram = matrix @ matrix.T
    # This bound on the largest singular value is much tighter than the Frobenius norm, and saves a step.
    bound = gram.norm() + 1e-30
    x, gram = matrix / bound.sqrt(), gram / bound
    for step in range(steps - 1):
        gram = x @ x.T if step else gram
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def constrain_orthonormal(matrix: Tensor, scale: float) -> None:
    """A step towards M Mᵀ = scale² I (Povey et al., 2018). A negative `scale` means whichever is nearest."""
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    gram = wide @ wide.T
    square = scale**2 if scale > 0 else float(gram.square().sum() / gram.trace())
    error = gram / square - torch.eye(len(gram))
    # The full step diverges far from the goal.
    wide -= 0.5 / max(1.0, float(error.abs().sum(0).max()) / 2) * (error @ wide)


@dataclass
class Muon:
    """One parameter's optimiser."""

    parameter: Tensor
    rate: float
    decay: float
    momentum: float = 0.9

    def __post_init__(self) -> None:
        self.state = [torch.zeros_like(self.parameter)]

    def step(self, gradient: Tensor, schedule: float, number: int) -> None:
        (velocity,), (rows, columns) = self.state, self.parameter.shape
        direction = orthogonalised(gradient.lerp(velocity.lerp_(gradient, 1 - self.momentum), self.momentum))
        rate = self.rate * schedule
        self.parameter.mul_(1 - rate * self.decay).sub_(direction, alpha=rate * max(1, rows / columns) ** 0.5)


@dataclass
class AdamW:
    """One parameter's optimiser."""

    parameter: Tensor
    rate: float
    decay: float

    def __post_init__(self) -> None:
        self.state = [torch.zeros_like(self.parameter), torch.zeros_like(self.parameter)]

    def step(self, gradient: Tensor, schedule: float, number: int) -> None:
        (mean, square), (first, second) = self.state, _ADAM_BETAS
        mean.lerp_(gradient, 1 - first)
        square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        rate, correction = (
            self.rate * schedule,
            (1 - second ** (number + 1)) ** 0.5 / (1 - first ** (number + 1)),
        )
        self.parameter.mul_(1 - rate * self.decay).addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate * correction)
