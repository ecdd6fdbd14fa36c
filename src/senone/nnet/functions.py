"""Operations with hand-written derivatives, which make fewer passes over memory than autograd's would."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from senone.nnet import fused_kernels

Observer = Callable[[Sequence[Tensor], Tensor], None]
"""Is shown a matrix product's input, as parts side by side, and its output's derivative. Each is [rows, dim]."""

_NO_FLOOR = -1e30
_RARELY_ACTIVE = 0.05


class Read(NamedTuple):
    """Some frames of a value."""

    value: Tensor
    frames: slice

    @property
    def tensor(self) -> Tensor:
        return self.value if self.frames == slice(0, len(self.value), 1) else self.value[self.frames]


def product(left: Tensor, right: Tensor, plus: Tensor | None = None) -> Tensor:
    """Of two matrices, outside autograd. On AMD's processors NumPy's float32 is twice as fast as PyTorch's."""
    if not (left.is_cpu and left.dtype == torch.float32):
        return left @ right if plus is None else torch.addmm(plus, left, right)
    with np.errstate(all="ignore"):
        out = torch.from_numpy(np.dot(left.detach().numpy(), right.detach().numpy()))
    return out if plus is None else out.add_(plus)


def relu_repair(active: Tensor, scale: float) -> Tensor:
    """What to add to a ReLU's input derivative to bring back units that are nearly always off, or on."""
    return scale * ((active > 1 - _RARELY_ACTIVE).float() - (active < _RARELY_ACTIVE).float())


class _SplicedLinear(torch.autograd.Function):
    """Wide parts each have a product of their own, in place. Narrow ones are joined first."""

    @staticmethod
    def forward(
        ctx: Any, cuts: list[tuple[int, slice]], observer: Observer | None, matrix: Tensor, bias: Any, *values: Tensor
    ) -> Tensor:
        dtype, parts = values[0].dtype, [values[index][frames] for index, frames in cuts]
        apart = len(parts) == 1 or all(part.is_contiguous() and part.shape[2] > len(matrix) for part in parts)
        pieces = [piece.flatten(0, 1) for piece in (parts if apart else [torch.cat(parts, 2)])]
        blocks = [block.to(dtype) for block in matrix.split([piece.shape[1] for piece in pieces], 1)]
        out = product(pieces[0], blocks[0].T, None if bias is None else bias.to(dtype))
        for piece, block in zip(pieces[1:], blocks[1:], strict=True):
            out.addmm_(piece, block.T)
        ctx.save_for_backward(*pieces)
        ctx.cuts, ctx.observer, ctx.blocks, ctx.shapes = cuts, observer, blocks, [value.shape for value in values]
        return out.unflatten(0, parts[0].shape[:2])

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        pieces, rows, (_, _, trained, biased, *needed) = ctx.saved_tensors, d_out.flatten(0, 1), ctx.needs_input_grad
        if ctx.observer:
            ctx.observer(pieces, rows)
        d_matrix = torch.cat([product(rows.T, piece) for piece in pieces], 1).float() if trained else None
        d_bias = (rows.new_ones(1, len(rows)) @ rows)[0].float() if biased else None
        if not any(needed):
            return None, None, d_matrix, d_bias, *[None] * len(needed)
        if len(ctx.cuts) == 1 and ctx.shapes[0][0] == len(d_out):
            return None, None, d_matrix, d_bias, product(rows, ctx.blocks[0]).view(ctx.shapes[0])
        d_values = [rows.new_zeros(shape) for shape in ctx.shapes]
        targets = [d_values[index][frames] for index, frames in ctx.cuts]
        if len(pieces) > 1:
            for target, block in zip(targets, ctx.blocks, strict=True):
                target.flatten(0, 1).addmm_(rows, block)
        else:
            joined = product(rows, ctx.blocks[0]).split([target.shape[2] for target in targets], 1)
            for target, part in zip(targets, joined, strict=True):
                target += part.unflatten(0, d_out.shape[:2])
        return None, None, d_matrix, d_bias, *d_values


def spliced_linear(
    reads: Sequence[Read], matrix: Tensor, bias: Tensor | None, dtype: torch.dtype, observer: Observer | None = None
) -> Tensor:
    """`reads` side by side, times the matrix, worked out in `dtype`."""
    values = {id(read.value): read.value for read in reads}
    cuts = [(list(values).index(id(read.value)), read.frames) for read in reads]
    return _SplicedLinear.apply(cuts, observer, matrix, bias, *(value.to(dtype) for value in values.values()))


def _array(tensor: Tensor, *shape: int) -> np.ndarray:
    """As the fused kernels take it. It shares the memory of a contiguous tensor."""
    values = tensor.detach().reshape(shape or tensor.shape).contiguous()
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()


class Normalise(torch.autograd.Function):
    """`apply(args, factors, x, skip)` is a `normalise` operation. `factors` are those of its dropout, or None."""

    @staticmethod
    def forward(ctx: Any, args: dict[str, Any], factors: Tensor | None, x: Tensor, skip: Tensor | None) -> Tensor:
        block, floor = args["block"], _NO_FLOOR if args["relu"] is None else 0.0
        rows, sums, out = _array(x, -1, block), np.zeros((3, block), np.float32), x.new_empty(x.shape)
        fused_kernels.add_moments(rows, floor, sums)
        mean, square, active = sums / np.float32(len(rows))
        precision = 1 / ((square - mean * mean).clip(0) + np.float32(args["epsilon"]))
        gains = np.sqrt(precision)[None] * np.float32(args["target"]) * (1 if factors is None else factors.numpy())
        bypassed = rows if skip is None else _array(skip.to(x.dtype), -1, block)
        fused_kernels.normalise(rows, floor, mean, gains, bypassed, args["bypass"], _array(out, -1, block))
        ctx.save_for_backward(x)
        ctx.args, ctx.floor, ctx.gains, ctx.moments = args, floor, gains, (mean, precision, active)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x,), block, bypass = ctx.saved_tensors, ctx.args["block"], ctx.args["bypass"]
        terms = np.zeros((5, block), np.float32)
        terms[:3] = ctx.moments
        terms[2] = relu_repair(torch.from_numpy(terms[2]), (ctx.args["relu"] or {}).get("repair", 0)).numpy()
        d_x = x.new_empty(x.shape)
        d_skip = x.new_empty(x.shape) if bypass else d_x
        rows, *derivatives = (_array(tensor, -1, block) for tensor in (x, d_out, d_x, d_skip))
        fused_kernels.normalise_backward(rows, ctx.floor, terms, ctx.gains, bypass, *derivatives)
        return None, None, d_x, d_skip if bypass else None


class Patches(torch.autograd.Function):
    """`apply(args, cuts, x)` is a `patches` operation whose parts are the frames `cuts` of `x`."""

    @staticmethod
    def forward(ctx: Any, args: dict[str, Any], cuts: list[slice], x: Tensor) -> Tensor:
        out = x.new_empty(len(range(len(x))[cuts[0]]), x.shape[1], len(args["columns"]) * args["block"])
        ctx.layout = np.array([cut.start for cut in cuts])[args["parts"]], cuts[0].step, args["columns"]
        ctx.shape = x.shape
        fused_kernels.move_blocks(_array(x), ctx.layout, _array(out), False)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_x = d_out.new_zeros(ctx.shape)
        fused_kernels.move_blocks(_array(d_x), ctx.layout, _array(d_out), True)
        return None, None, d_x
