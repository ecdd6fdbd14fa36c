"""nnet2's preconditioned SGD (Povey, Zhang and Khudanpur, 2015, appendix A).

A layer's gradient is Dᵀ X, for its inputs X and its output derivatives D, one row for each of N frames. Each row
of either is multiplied by the inverse of the other rows' smoothed covariance,

    x̂_i = (β I + Σ_{j≠i} x_j x_jᵀ / (N - 1))⁻¹ x_i,      β = alpha * mean(x²),

and the whole is scaled back to its old norm. With H = (β I + X Xᵀ / (N - 1))⁻¹, which is only N by N, that is
X̂ = diag(1 / (β H_ii)) H X. So the update is Dᵀ M X for one N by N matrix M, and X̂ and D̂ are never formed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.nnet.primitives import Op
from senone.nnet.torch_backend import TorchNetwork


def _gram(rows: Tensor) -> Tensor:
    values = rows.numpy()
    return torch.from_numpy(values @ values.T)  # NumPy computes only one triangle


def preconditioned_gradient(inputs: Tensor, derivatives: Tensor, alpha: float, limit: float) -> tuple[Tensor, Tensor]:
    """For the matrix and the bias. The sum of |x̂_i| |d̂_i|, which bounds their norm, is held to `limit` (0 for none)."""
    count = len(inputs)
    grams = torch.stack([_gram(inputs) + 1, _gram(derivatives)])  # the bias is an input that is always 1
    energies = grams.diagonal(dim1=1, dim2=2).sum(1, keepdim=True).clamp_(min=1e-20)
    # In units of β: R = (I + K)⁻¹, and row i of H X has the squared norm (R K R)_ii = R_ii - |R_i|², up to a constant.
    dims = torch.tensor([[inputs.shape[1] + 1], [derivatives.shape[1]]])
    to_units = count * dims / (alpha * max(count - 1, 1) * energies)
    grams *= to_units[..., None]
    grams.diagonal(dim1=1, dim2=2).add_(1)
    inverses = _inverse(grams)
    own = inverses.diagonal(dim1=1, dim2=2)
    norms = ((own - inverses.square().sum(2)).clamp_(min=0) / to_units).sqrt_() / own
    restore = energies.sqrt() / norms.norm(dim=1, keepdim=True).clamp_(min=1e-20)
    change = float((norms * restore).prod(0).sum())
    factors = (restore / own).prod(0) * (min(1, limit / change) if limit and change else 1)
    mixing = (inverses[1] * factors) @ inverses[0]
    if inputs.shape[1] < derivatives.shape[1]:
        return derivatives.T @ (mixing @ inputs), derivatives.T @ mixing.sum(1)
    mixed = mixing.T @ derivatives
    return mixed.T @ inputs, mixed.sum(0)


def _inverse(matrices: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky_ex(matrices)[0])


class _Preconditioned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, alpha: float, limit: float) -> Tensor:
        ctx.save_for_backward(x, matrix)
        ctx.settings = alpha, limit
        return torch.nn.functional.linear(x, matrix, bias)

    @staticmethod
    def backward(ctx: Any, derivatives: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved_tensors
        gradients = preconditioned_gradient(x.detach().flatten(0, 1), derivatives.flatten(0, 1), *ctx.settings)
        return derivatives @ matrix if ctx.needs_input_grad[0] else None, *gradients, None, None


class PreconditionedNetwork(TorchNetwork):
    """Its affine layers' gradients come out preconditioned, by the settings in their components."""

    def linear(self, op: Op, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        fields = self.network.components[op.weights.key[0]].fields if op.weights and op.weights.key else {}
        if "Alpha" not in fields:
            return super().linear(op, x, matrix, bias)
        return _Preconditioned.apply(
            x,
            matrix,
            bias,
            fields["Alpha"],
            fields["MaxChange"] / max(fields["LearningRate"], np.finfo("f").tiny),
        )


@dataclass
class Sgd:
    """One parameter's optimiser."""

    parameter: Tensor
    rate: float

    def __post_init__(self) -> None:
        self.state: list[Tensor] = []

    def step(self, gradient: Tensor, schedule: float, number: int) -> None:
        self.parameter.sub_(gradient, alpha=self.rate * schedule)
