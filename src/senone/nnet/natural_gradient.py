"""Online natural-gradient SGD (Povey, Zhang and Khudanpur, 2015, appendix B), with Kaldi's limits on each step.

A matrix's gradient is G = Dᵀ X, for its inputs X and output derivatives D. Either side has a running estimate of its
covariance, F = Rᵀ diag(d) R + rho I with a few orthonormal rows R. The inverse of F + alpha mean(diag F) I is, up to a
factor, P = I - Rᵀ diag(e) R. The paper multiplies each row of X and D by its P, and scales them back to their norms.
Here the two P go on G itself, which is far smaller, and the estimates and the scales come from a sample of the rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from senone.nnet.functions import Observer, product
from senone.nnet.network import Component, Network
from senone.nnet.optimisers import Key, Pace
from senone.nnet.primitives import Weights
from senone.runtime.workers import Workers

_ALPHA, _HISTORY = 4, 2000
_UPDATE_PERIOD, _FIRST_UPDATES = 4, 10
_SAMPLED_ROWS = 1024
_TINY, _LEAST_SHARE = 1e-10, 5e-4

Sample = tuple[str, int, int, Tensor, Tensor]


class Fisher:
    """One side's estimate."""

    def __init__(self, dim: int, rank: int, device: torch.device):
        start = torch.randn(dim, min(rank, dim - 1), generator=torch.Generator().manual_seed(0))
        self.directions = torch.linalg.qr(start)[0].T.contiguous().to(device)
        self.variances = torch.full((len(self.directions) + 1,), _TINY, dtype=torch.float64, device=device)
        """d + rho, and then rho."""
        self.shrinking, self.gain = torch.zeros(len(self.directions), device=device), torch.ones((), device=device)
        self.state = [self.directions, self.variances, self.shrinking, self.gain]

    def update(self, rows: Tensor) -> None:
        """One step of the power method, on a mixture of the estimate and the rows' own covariance."""
        (rank, dim), share = self.directions.shape, min(0.9, 1 - math.exp(-len(rows) / _HISTORY))
        energy, old, floor = rows.square().sum(), self.variances[:-1], self.variances[-1]
        image = product(product(rows, self.directions.T).T, rows) * (share / len(rows))
        image = image.double() + (1 - share) * old[:, None] * self.directions
        trace = share * energy / len(rows) + (1 - share) * (old.sum() + (dim - rank) * floor)
        squares, rotation = torch.linalg.eigh(image @ image.T)
        new = squares.clamp(min=((1 - share) * floor) ** 2).sqrt()
        least = (_LEAST_SHARE * new.sum() / max(rank, 1)).clamp(min=_TINY)
        floor = ((trace - new.sum()) / (dim - rank)).clamp(min=least)
        self.directions.copy_(torch.nn.functional.normalize(rotation.T @ image, dim=1, eps=1e-100))
        excess = (new - floor).clamp(min=least)
        self.variances.copy_(torch.cat([excess + floor, floor[None]]))
        self.shrinking.copy_(excess / (excess + floor * (1 + _ALPHA) + _ALPHA * excess.sum() / dim))
        lost = product(rows, self.directions.T).square().sum(0) @ (self.shrinking * (2 - self.shrinking))
        self.gain.copy_(((energy + _TINY**3) / (energy - lost + _TINY**3)).sqrt())

    def applied(self, rows: Tensor) -> Tensor:
        return product(product(rows, self.directions.T) * -self.shrinking, self.directions, rows).mul_(self.gain)


@dataclass
class _Group:
    """One component's parameters. The first is the matrix, where it has `sides`."""

    component: Component
    keys: list[Key]
    sides: tuple[Fisher, ...] = ()
    samples: dict[int, dict[int, tuple[Tensor, Tensor]]] = field(default_factory=dict)
    """By share, and then by the first column, since a loop multiplies a matrix in two parts."""


class NaturalGradient:
    """Scales, offsets and peepholes follow their plain gradients, within the same limits."""

    def __init__(self, network: Network, parameters: Mapping[Key, Tensor], max_change: float, momentum: float):
        self.parameters = {key: value.detach() for key, value in parameters.items()}
        self.max_change, self.momentum = max_change, momentum
        self.groups: dict[str, _Group] = {}
        for key in parameters:
            self.groups.setdefault(key[0], _Group(network.components[key[0]], [])).keys.append(key)
        for group in self.groups.values():
            fields, matrix = group.component.fields, self.parameters[group.keys[0]]
            ranks = fields.get("RankInOut") or (fields.get("RankIn", 0), fields.get("RankOut", 0))
            if all(ranks) and fields.get("UseNaturalGradient", True):
                dims = matrix.shape[1] + len(group.keys) - 1, len(matrix)
                group.sides = tuple(Fisher(dim, rank, matrix.device) for dim, rank in zip(dims, ranks, strict=True))
        self.velocities = {key: torch.zeros_like(value) for key, value in self.parameters.items() if momentum}
        sides = (side for group in self.groups.values() for side in group.sides)
        self.state = [*self.velocities.values(), *(tensor for side in sides for tensor in side.state)]

    @staticmethod
    def samples_at(step: int) -> bool:
        return step < _FIRST_UPDATES or step % _UPDATE_PERIOD == 0

    def observer(self, share: int, num_shares: int, weights: Weights) -> Observer | None:
        """For one share's pass through the product by `weights`."""
        if not weights.key or not (group := self.groups[weights.key[0]]).sides:
            return None

        def observe(inputs: Sequence[Tensor], derivatives: Tensor) -> None:
            step = len(derivatives) * num_shares // _SAMPLED_ROWS | 1  # odd, so that it meets every sequence
            sample = torch.cat([part[::step] for part in inputs], 1).float(), derivatives[::step].float()
            group.samples.setdefault(share, {})[weights.first_column] = sample

        return observe

    def _preconditioned(self, group: _Group, gradients: list[Tensor]) -> Sequence[Tensor]:
        if not group.sides:
            return gradients
        (inner, outer), (matrix, *bias) = group.sides, gradients
        if shares := [[parts[first] for first in sorted(parts)] for _, parts in sorted(group.samples.items())]:
            inputs = torch.cat([torch.cat([x for x, _ in parts], 1) for parts in shares])
            if inputs.shape[1] == matrix.shape[1]:
                inner.update(torch.nn.functional.pad(inputs, (0, len(bias)), value=1))
            outer.update(torch.cat([parts[0][1] for parts in shares]))
        whole = outer.applied(inner.applied(torch.column_stack(gradients)).T).T
        return (whole[:, :-1], whole[:, -1]) if bias else (whole,)

    def _change(
        self, group: _Group, gradients: Mapping[Key, Tensor], pace: Pace
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """The step that a component asks for, the factor that holds it to its own limit, and its length then."""
        fields, changes = group.component.fields, []
        rate = pace.rate * fields.get("LearningRateFactor", 1)
        decay = 2 * pace.l2_weight * fields.get("L2Regularize", 0)
        directions = self._preconditioned(group, [gradients[key] for key in group.keys])
        for key, direction in zip(group.keys, directions, strict=True):
            change = torch.add(direction, self.parameters[key], alpha=decay).mul_(-rate)
            if self.momentum:
                change = self.velocities[key].lerp_(change, 1 - self.momentum)
            changes.append(change)
        length = torch.stack([change.norm() for change in changes]).norm()
        factor = ((fields.get("MaxChange") or math.inf) / length).clamp(max=1)
        return changes, factor, length * factor

    def step(self, gradients: Mapping[Key, Tensor], pace: Pace, workers: Workers) -> None:
        asked = list(workers.map(lambda group: self._change(group, gradients, pace), self.groups.values()))
        length = torch.stack([length for *_, length in asked]).norm()
        overall = ((self.max_change * pace.caution or math.inf) / length).clamp(max=1)
        for group, (changes, factor, _) in zip(self.groups.values(), asked, strict=True):
            for key, change in zip(group.keys, changes, strict=True):
                self.parameters[key].addcmul_(change, factor * overall)

    def samples(self) -> list[Sample]:
        """For the optimiser of another process."""
        return [
            (name, share, first, inputs.cpu(), derivatives.cpu())
            for name, group in self.groups.items()
            for share, parts in group.samples.items()
            for first, (inputs, derivatives) in parts.items()
        ]

    def add_samples(self, samples: list[Sample]) -> None:
        for name, share, first, inputs, derivatives in samples:
            group = self.groups[name]
            device = self.parameters[group.keys[0]].device
            group.samples.setdefault(share, {})[first] = inputs.to(device), derivatives.to(device)

    def forget_samples(self) -> None:
        for group in self.groups.values():
            group.samples.clear()
