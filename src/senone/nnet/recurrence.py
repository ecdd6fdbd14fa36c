"""A plan's loop in training, as one node of PyTorch's autograd.

Autograd would record every small operation of every frame, and add up each matrix's gradient frame by frame.
Here each value has one buffer for all frames, slices and recalls are views of those, a frame costs one call for
each operation in either direction, and weights get their gradients in one product after the last frame.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.nnet import lstm_kernels
from senone.nnet.devices import runs_triton
from senone.nnet.functions import Observer
from senone.nnet.plan import Stage
from senone.nnet.primitives import Op, Ref

_NO_LIMIT = 1e30

Step = Callable[[int], object]
Weighting = tuple[Tensor | None, Tensor | None]


@dataclass
class _Rule:
    """An operation bound to its buffers: a frame forwards, a frame backwards, and its weights' gradients."""

    forward: Step
    backward: Step
    gradients: Callable[[], Weighting] = lambda: (None, None)


@dataclass
class _Buffer:
    value: Tensor
    gradient: Tensor

    def __getitem__(self, index: Any) -> "_Buffer":
        return _Buffer(self.value[index], self.gradient[index])

    def frames(self) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        return self.value.unbind(), self.gradient.unbind()


def _add_product(total: Tensor, rows: Tensor, matrix: Tensor) -> Tensor:
    return total.addmm_(rows, matrix) if rows.dtype == matrix.dtype else total.add_(rows.to(matrix.dtype) @ matrix)


def _linear(
    inputs: list[_Buffer], out: _Buffer, matrix: Tensor, bias: Tensor | None, observer: Observer | None
) -> _Rule:
    """The products are worked out in the matrix's own type."""
    y, dy = out.frames()
    blocks = matrix.split([x.value.shape[2] for x in inputs], dim=1)
    terms = [(*x.frames(), block.contiguous(), block.T.contiguous()) for x, block in zip(inputs, blocks, strict=True)]
    if bias is not None:
        out.value.copy_(bias)

    def gradients() -> Weighting:
        rows, *parts = (x.flatten(0, 1).to(matrix.dtype) for x in (out.gradient, *(x.value for x in inputs)))
        if observer:
            observer(parts, rows)
        return torch.cat([rows.T @ part for part in parts], dim=1), None if bias is None else out.gradient.sum((0, 1))

    return _Rule(
        lambda t: [_add_product(y[t], x[t], transposed) for x, _, _, transposed in terms],
        lambda t: [_add_product(dx[t], dy[t], block) for _, dx, block, _ in terms],
        gradients,
    )


def _rows_of(tensor: Tensor) -> tuple[Any, int]:
    """The whole rows that `tensor` is some columns of, as an array, and the first of those columns."""
    width = tensor.stride(1)
    first = int(tensor.storage_offset()) % width
    rows = tensor.as_strided((*tensor.shape[:2], width), tensor.stride(), tensor.storage_offset() - first)
    return rows.numpy(), first


def _lstm(inputs: list[_Buffer], out: _Buffer, weights: Tensor) -> _Rule:
    gates, d_gates = inputs[0].value.numpy(), inputs[0].gradient.numpy()
    (old, first), (d_old, _) = _rows_of(inputs[1].value), _rows_of(inputs[1].gradient)
    y = out.value.numpy()
    dy = out.gradient.numpy()
    peepholes = weights.numpy()
    d_weights = torch.zeros_like(weights)
    saved, d_peepholes = torch.empty(*y.shape[:2], 5 * weights.shape[1]).numpy(), d_weights.numpy()
    return _Rule(
        lambda t: lstm_kernels.forward(gates[t], old[t], first, peepholes, saved[t], y[t]),
        lambda t: lstm_kernels.backward(
            old[t], first, peepholes, saved[t], y[t], dy[t], d_gates[t], d_old[t], d_peepholes
        ),
        lambda: (d_weights, None),
    )


def _lstm_in_triton(inputs: list[_Buffer], out: _Buffer, weights: Tensor) -> _Rule:
    from senone.nnet import triton_kernels

    (gates, d_gates), (old, d_old), (y, dy) = inputs[0].frames(), inputs[1].frames(), out.frames()
    grid, stride, cells = (len(y[0]),), old[0].stride(0), weights.shape[1]
    sizes = (cells, 1 << (cells - 1).bit_length())
    d_weights = weights.new_zeros(*grid, *weights.shape)
    return _Rule(
        lambda t: triton_kernels.lstm_forward[grid](gates[t], old[t], stride, weights, y[t], *sizes),
        lambda t: triton_kernels.lstm_backward[grid](
            gates[t], old[t], stride, weights, dy[t], d_gates[t], d_old[t], d_weights, *sizes
        ),
        lambda: (d_weights.sum(0), None),
    )


def _add_clipped(gradient: Tensor, scale: float, clipping: float, zeroing: float, total: Tensor) -> None:
    if not runs_triton(total):
        return lstm_kernels.add_clipped(gradient.numpy(), scale, clipping, zeroing, total.numpy())
    from senone.nnet import triton_kernels

    rows, dim = total.shape
    room = 1 << (total.shape[1] - 1).bit_length()
    return triton_kernels.add_clipped[(rows,)](gradient, scale, clipping, zeroing, total, dim, room)


def _truncation(args: dict[str, Any], inputs: list[_Buffer], out: _Buffer, times: range) -> _Rule:
    """A derivative that is too long is clipped or, where the recurrence crosses a multiple of the interval, zeroed."""
    (x, dx), (y, dy), scale = inputs[0].frames(), out.frames(), float(args["scale"])
    crossing = [time // args["interval"] != (time - args["recurrence"]) // args["interval"] for time in times]
    clipping = float(args["clipping"]) if args["clipping"] > 0 else _NO_LIMIT
    zeroing = [float(args["zeroing"]) if crosses else _NO_LIMIT for crosses in crossing]
    return _Rule(
        lambda t: torch.mul(x[t], scale, out=y[t]), lambda t: _add_clipped(dy[t], scale, clipping, zeroing[t], dx[t])
    )


def _elementwise(op: Op, inputs: list[_Buffer], out: _Buffer, w: Any) -> _Rule:
    (x, dx), (z, dz), (y, dy) = inputs[0].frames(), inputs[-1].frames(), out.frames()
    match op.kind:
        case "scale":
            return _Rule(
                lambda t: torch.mul(x[t], w, out=y[t]),
                lambda t: dx[t].addcmul_(dy[t], w),
                lambda: ((out.gradient * inputs[0].value).sum((0, 1)), None),
            )
        case "offset":
            return _Rule(
                lambda t: torch.add(x[t], w, out=y[t]),
                lambda t: dx[t].add_(dy[t]),
                lambda: (out.gradient.sum((0, 1)), None),
            )
        case "add":
            return _Rule(lambda t: torch.add(x[t], z[t], out=y[t]), lambda t: (dx[t].add_(dy[t]), dz[t].add_(dy[t])))
        case "mul" if x[0].shape == z[0].shape:
            return _Rule(
                lambda t: torch.mul(x[t], z[t], out=y[t]),
                lambda t: (dx[t].addcmul_(dy[t], z[t]), dz[t].addcmul_(dy[t], x[t])),
            )
        case "sigmoid":
            return _Rule(lambda t: torch.sigmoid(x[t], out=y[t]), lambda t: dx[t].addcmul_(dy[t], y[t] * (1 - y[t])))
        case "tanh":
            return _Rule(lambda t: torch.tanh(x[t], out=y[t]), lambda t: dx[t].addcmul_(dy[t], 1 - y[t] * y[t]))
        case "concat":
            parts, widths = [part.frames() for part in inputs], [part.value.shape[2] for part in inputs]
            return _Rule(
                lambda t: torch.cat([values[t] for values, _ in parts], dim=1, out=y[t]),
                lambda t: [d[t].add_(piece) for (_, d), piece in zip(parts, dy[t].split(widths, 1), strict=True)],
            )
        case "dropout":
            return _Rule(lambda t: y[t].copy_(x[t]), lambda t: dx[t].add_(dy[t]))
    raise SenoneError(f"a network with a {op.kind} operation inside a loop can be run, but not trained")


class _Loop:
    """The buffers and rules of one run of a loop."""

    def __init__(
        self,
        ops: list[Op],
        stage: Stage,
        tapped: list[Tensor],
        weights: list[Tensor | None],
        observers: dict[int, Observer | None],
    ):
        self._ops, self.stage, self._observers, self._like = ops, stage, observers, tapped[0]
        self._length, self._batch, _ = tapped[0].shape
        self._margin = max(stage.lags.values())  # zero frames on both sides, for recalls past the edge
        self._padded: dict[int, _Buffer] = {}
        self.outer = {ref: _Buffer(x, torch.zeros_like(x)) for ref, x in zip(stage.taps, tapped, strict=True)}
        self.steps = range(self._length)[:: -1 if stage.backwards else 1]
        self.times = range(stage.span.first, stage.span.first + self._length * stage.span.stride, stage.span.stride)
        self.rules = {
            member: self._rule(member, first, second)
            for member, first, second in zip(stage.members, weights[::2], weights[1::2], strict=True)
            if ops[member].kind not in ("recall", "columns")
        }

    def buffer(self, ref: Ref, shift: int = 0) -> _Buffer:
        op = self._ops[ref.op]
        if ref in self.outer:
            return self.outer[ref]
        if op.kind == "recall":
            return self.buffer(Ref(op.inputs[0].op), shift + self.stage.lags[ref.op] * -self.steps.step)
        if op.kind == "columns":
            return self.buffer(op.inputs[0], shift)[..., op.args["start"] : op.args["start"] + op.dim]
        if ref.op not in self._padded:
            shape = self._length + 2 * self._margin, self._batch, op.dim
            self._padded[ref.op] = _Buffer(self._like.new_zeros(shape), self._like.new_zeros(shape))
        return self._padded[ref.op][self._margin + shift : self._margin + shift + self._length]

    def _rule(self, member: int, weights: Any, bias: Tensor | None) -> _Rule:
        op = self._ops[member]
        inputs, out = [self.buffer(ref) for ref in op.inputs], self.buffer(Ref(member))
        if op.kind == "linear":
            return _linear(inputs, out, weights, bias, self._observers[member])
        if op.kind == "truncate":
            return _truncation(op.args, inputs, out, self.times)
        if op.kind == "lstm":
            return (_lstm_in_triton if runs_triton(weights) else _lstm)(inputs, out, weights)
        return _elementwise(op, inputs, out, weights)


def _sweep(times: Iterable[int], steps: list[Step]) -> None:
    for t in times:
        for step in steps:
            step(t)


class Recurrence(torch.autograd.Function):
    """`apply((ops, stage, wanted, observers, reach), *tapped, *weights)` gives the members `wanted`, in float32.

    `weights` holds two entries, each a tensor or None, for each member. `reach` is as in `Extras`.
    """

    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *tensors: Any) -> tuple[Tensor, ...]:
        ops, stage, wanted, observers, ctx.reach = request
        tapped = [tensor.detach().float().contiguous() for tensor in tensors[: len(stage.taps)]]
        weights = [None if tensor is None else tensor.detach() for tensor in tensors[len(stage.taps) :]]
        ctx.loop = loop = _Loop(ops, stage, tapped, weights, observers)
        _sweep(loop.steps, [rule.forward for rule in loop.rules.values()])
        ctx.results = [loop.buffer(Ref(member)) for member in wanted]
        return tuple(result.value.clone(memory_format=torch.contiguous_format) for result in ctx.results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        loop: _Loop = ctx.loop
        for result, gradient in zip(ctx.results, gradients, strict=True):
            result.gradient += gradient
        earliest, latest = ctx.reach[0], loop.times[-1] - loop.stage.span.last + ctx.reach[1]
        steps = [t for t in reversed(loop.steps) if earliest <= loop.times[t] <= latest]
        _sweep(steps, [rule.backward for rule in reversed(loop.rules.values())])
        found: list[Tensor | None] = [None, *(buffer.gradient for buffer in loop.outer.values())]
        for member in loop.stage.members:
            found += loop.rules[member].gradients() if ctx.needs_input_grad[len(found)] else (None, None)
        return tuple(found)
