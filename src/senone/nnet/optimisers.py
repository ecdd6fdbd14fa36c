"""What an optimiser is, and those that treat each parameter apart: Muon (Jordan et al., 2024), AdamW and plain SGD.

Muon steps along the momentum with its singular values flattened to 1, so that, as with natural gradient, no
direction learns much faster than another.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from senone.runtime.workers import Workers

Key = tuple[str, str]
"""A parameter's component and field."""

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ADAM_BETAS = 0.9, 0.98


class Pace(NamedTuple):
    """How one step is taken."""

    rate: float = 1
    """Multiplies the optimiser's own learning rates."""
    number: int = 0
    """Of the steps before it."""
    l2_weight: float = 0
    """How many times each component's own L2 penalty counts."""
    caution: float = 1
    """Multiplies the limit on a step's length."""


class Optimiser(Protocol):
    state: list[Tensor]

    def step(self, gradients: Mapping[Key, Tensor], pace: Pace, workers: Workers) -> None: ...


class Separately:
    """An optimiser made of one rule for each parameter."""

    def __init__(self, rules: "Mapping[Key, Muon | AdamW | Sgd]"):
        self.rules, self.state = rules, [tensor for rule in rules.values() for tensor in rule.state]
        self._by_size = sorted(rules, key=lambda key: -rules[key].parameter.numel())

    def step(self, gradients: Mapping[Key, Tensor], pace: Pace, workers: Workers) -> None:
        def update(worker: int) -> None:
            for key in self._by_size[worker :: workers.count]:
                self.rules[key].step(gradients[key], pace)

        list(workers.map(update, range(workers.count)))


def orthogonalised(matrix: Tensor, steps: int = 5) -> Tensor:
    """Roughly U Vᵀ for `matrix` = U S Vᵀ."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T, steps).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.abs().amax().clamp(min=1e-30)  # so that no power of it underflows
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
    square = scale**2 if scale > 0 else gram.square().sum() / gram.trace()
    error = gram / square - torch.eye(len(gram), device=gram.device)
    # The full step diverges far from the goal.
    wide -= (error / error.abs().sum(0).max().clamp(min=2)) @ wide


@dataclass
class Muon:
    parameter: Tensor
    rate: float
    decay: float
    dtype: torch.dtype = torch.float32
    """Of the orthogonalisation."""
    momentum: float = 0.9

    def __post_init__(self) -> None:
        self.state = [torch.zeros_like(self.parameter)]

    def step(self, gradient: Tensor, pace: Pace) -> None:
        (velocity,), (rows, columns) = self.state, self.parameter.shape
        velocity.lerp_(gradient, 1 - self.momentum)
        direction = orthogonalised(gradient.lerp(velocity, self.momentum).to(self.dtype))
        rate = self.rate * pace.rate
        self.parameter.mul_(1 - rate * self.decay).sub_(direction, alpha=rate * max(1, rows / columns) ** 0.5)


@dataclass
class AdamW:
    parameter: Tensor
    rate: float
    decay: float

    def __post_init__(self) -> None:
        self.state = [torch.zeros_like(self.parameter), torch.zeros_like(self.parameter)]

    def step(self, gradient: Tensor, pace: Pace) -> None:
        (mean, square), (first, second) = self.state, _ADAM_BETAS
        mean.lerp_(gradient, 1 - first)
        square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        rate, steps = self.rate * pace.rate, pace.number + 1
        correction = (1 - second**steps) ** 0.5 / (1 - first**steps)
        self.parameter.mul_(1 - rate * self.decay).addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate * correction)


@dataclass
class Sgd:
    parameter: Tensor
    rate: float

    def __post_init__(self) -> None:
        self.state: list[Tensor] = []

    def step(self, gradient: Tensor, pace: Pace) -> None:
        self.parameter.sub_(gradient, alpha=self.rate * pace.rate)
