"""nnet2's preconditioned SGD (Povey, Zhang and Khudanpur, 2015, appendix A).

A layer's gradient is Dᵀ X, for its inputs X and its output derivatives D, one row for each of N frames. Each row
of either is multiplied by the inverse of the other rows' smoothed covariance,

    x̂_i = (β I + Σ_{j≠i} x_j x_jᵀ / (N - 1))⁻¹ x_i,      β = alpha * mean(x²),

and the whole is scaled back to its old norm. With H = (β I + X Xᵀ / (N - 1))⁻¹, which is only N by N, that is
X̂ = diag(1 / (β H_ii)) H X. So the update is Dᵀ M X for one N by N matrix M, and X̂ and D̂ are never formed.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.nnet.functions import Read, product
from senone.nnet.primitives import Weights
from senone.nnet.torch_backend import Extras, TorchNetwork
from senone.runtime.jit import lean_helper, summing_kernel
from senone.runtime.lanes import WIDTH, load, store

_PIVOTS = 4


@lean_helper
def _invert(a: np.ndarray) -> None:
    """Gauss-Jordan in place, a few pivots at a time, so that each pass over the matrix does several products."""
    size = len(a)
    for first in range(0, size, _PIVOTS):
        for pivot in range(first, first + _PIVOTS):
            factor, a[pivot, pivot] = np.float32(1) / a[pivot, pivot], 1
            for k in range(0, size, WIDTH):
                store(a, pivot * size + k, load(a, pivot * size + k) * factor)
            for row in range(first, first + _PIVOTS):
                if row != pivot:
                    factor, a[row, pivot] = a[row, pivot], 0
                    for k in range(0, size, WIDTH):
                        store(a, row * size + k, load(a, row * size + k) - factor * load(a, pivot * size + k))
        # With 1 more on their diagonal, the pivots' rows also take the factors out of their own columns.
        for pivot in range(first, first + _PIVOTS):
            a[pivot, pivot] += 1
        for row in range(size):
            if not first <= row < first + _PIVOTS:
                factors = a[row, first], a[row, first + 1], a[row, first + 2], a[row, first + 3]
                for k in range(0, size, WIDTH):
                    values = load(a, row * size + k)
                    for index in range(_PIVOTS):
                        values = values - factors[index] * load(a, (first + index) * size + k)
                    store(a, row * size + k, values)
        for pivot in range(first, first + _PIVOTS):
            a[pivot, pivot] -= 1


@summing_kernel
def _precondition(gram: np.ndarray, constant: int, dim: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """P such that X̂ = P X, and the norms of X̂'s rows, from X Xᵀ less the `constant` that a column of ones adds."""
    count, energy = len(gram), 1e-20
    for i in range(count):
        energy += gram[i, i] + constant
    # In units of β: R = (I + K)⁻¹, and row i of R X has the squared norm (R K R)_ii = R_ii - |R_i|².
    to_units, size = np.float32(count * dim / (alpha * max(count - 1, 1) * energy)), -(-count // WIDTH) * WIDTH
    inverse, norms, total = np.zeros((size, size), np.float32), np.empty(count), 1e-40
    for i in range(size):
        for j in range(count if i < count else 0):
            inverse[i, j] = (gram[i, j] + np.float32(constant)) * to_units
        inverse[i, i] += 1
    _invert(inverse)
    for i in range(count):
        square = np.float32(0)
        for j in range(size):
            square += inverse[i, j] * inverse[i, j]
        norms[i] = np.sqrt(max(inverse[i, i] - square, 0.0) / to_units) / inverse[i, i]
        total += norms[i] * norms[i]
    for i in range(count):
        factor = np.float32(np.sqrt(energy / total) / inverse[i, i])
        norms[i] *= np.sqrt(energy / total)
        for j in range(size):
            inverse[i, j] *= factor
    return inverse[:count, :count], norms


def _gram(rows: np.ndarray) -> np.ndarray:
    """NumPy sees that this is symmetric, and does half the work."""
    return rows @ rows.T


def preconditioned_gradient(inputs: Tensor, derivatives: Tensor, alpha: float, limit: float) -> tuple[Tensor, Tensor]:
    """For the matrix and the bias. The sum of |x̂_i| |d̂_i|, which bounds their norm, is held to `limit` (0 for none)."""
    right, input_norms = _precondition(_gram(inputs.numpy()), 1, inputs.shape[1] + 1, float(alpha))
    left, output_norms = _precondition(_gram(derivatives.numpy()), 0, derivatives.shape[1], float(alpha))
    mixing = product(torch.from_numpy(left).T, torch.from_numpy(right))
    if 0 < limit < (change := float(input_norms @ output_norms)):
        mixing *= limit / change
    if inputs.shape[1] < derivatives.shape[1]:
        return product(derivatives.T, product(mixing, inputs)), derivatives.T @ mixing.sum(1)
    mixed = product(mixing.T, derivatives)
    return product(mixed.T, inputs), mixed.sum(0)


class _Preconditioned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, alpha: float, limit: float) -> Tensor:
        ctx.save_for_backward(x, matrix)
        ctx.settings = alpha, limit
        return product(x.flatten(0, 1), matrix.T, bias).unflatten(0, x.shape[:2])

    @staticmethod
    def backward(ctx: Any, derivatives: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = ctx.saved_tensors
        gradients = preconditioned_gradient(x.detach().flatten(0, 1), rows := derivatives.flatten(0, 1), *ctx.settings)
        return product(rows, matrix).view(x.shape) if ctx.needs_input_grad[0] else None, *gradients, None, None


class PreconditionedNetwork(TorchNetwork):
    """Its affine layers' gradients come out preconditioned, by the settings in their components."""

    def linear(self, weights: Weights, reads: list[Read], bias: Tensor | None, extras: Extras) -> Tensor:
        fields = self.network.components[weights.key[0]].fields if weights.key else {}
        if "Alpha" not in fields:
            return super().linear(weights, reads, bias, extras)
        x = torch.cat([read.tensor for read in reads], 2) if len(reads) > 1 else reads[0].tensor
        limit = fields["MaxChange"] / max(fields["LearningRate"], np.finfo("f").tiny)
        return _Preconditioned.apply(x, self.tensor(weights), bias, fields["Alpha"], limit)
