"""The few operations that every component is lowered to, and that each back end implements.

A value is a sequence of frames, [time, batch, dim]. Operations work frame by frame; time moves only in the
references between them.

    input, recall             a named input; an earlier (or later) frame of a loop, or zeros where there is none
    concat, columns, gather   join, slice and reorder the last axis (`gather` moves blocks of columns)
    reshape                   move blocks of columns into the batch axis, or back
    linear, scale, offset     with weights: a matrix and maybe a bias, or one number for each column
    add, mul, sum             two values; the sum over the last axis
    relu, tanh, sigmoid, softmax, log_softmax, log, abs, power, floor

Only in training: batchnorm (by the batch's statistics), dropout, truncate (of gradients), lstm (a fused cell), and
those of `fusion.py`.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from senone.errors import SenoneError

PRESENT = "present"
"""An input that the runner makes: 1 at the times that Kaldi would be given frames for, and 0 elsewhere."""

_WIDEST = 1 << 22


class Ref(NamedTuple):
    """The value of operation `op`, `offset` frames later."""

    op: int
    offset: int = 0


Signal = list[Ref | np.ndarray]
"""Parts side by side. An array is a constant."""


@dataclass(frozen=True, eq=False)
class Weights:
    """`array[index]`. Where `array` is a parameter that is being trained, `key` is its component and field."""

    array: np.ndarray
    key: tuple[str, str] | None = None
    index: Any = ...

    @property
    def value(self) -> np.ndarray:
        return self.array[self.index]

    def columns(self, chosen: np.ndarray) -> "Weights":
        is_run = chosen[-1] - chosen[0] == len(chosen) - 1
        return replace(self, index=(slice(None), slice(int(chosen[0]), int(chosen[-1]) + 1) if is_run else chosen))

    @property
    def first_column(self) -> int:
        return int(np.arange(self.array.shape[1])[self.index[1]][0]) if isinstance(self.index, tuple) else 0


def fixed(values: Any) -> Weights:
    return Weights(np.asarray(values, np.float32))


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    inputs: tuple[Ref, ...]
    dim: int
    weights: Weights | None = None
    bias: Weights | None = None
    args: dict[str, Any] = field(default_factory=dict)


class Builder:
    """Collects operations. Outside training, it folds fixed scales and offsets into the matrices beside them."""

    def __init__(self, training: bool):
        self.training = training
        self.ops: list[Op] = []
        self._reaches: list[tuple[float, float]] = []
        self._present: Signal = []

    def dims(self, signal: Signal) -> list[int]:
        return [self.ops[part.op].dim if isinstance(part, Ref) else len(part) for part in signal]

    def dim(self, signal: Signal) -> int:
        return sum(self.dims(signal))

    def expect(self, signal: Signal, dim: int) -> None:
        if self.dim(signal) != dim:
            raise SenoneError(f"it takes {dim} columns, but is given {self.dim(signal)}")

    def emit(
        self,
        kind: str,
        inputs: list[Signal],
        dim: int,
        weights: Weights | None = None,
        bias: Weights | None = None,
        **args: Any,
    ) -> Signal:
        if not 0 < dim <= _WIDEST:
            raise SenoneError(f"it would have {dim} columns")
        refs = tuple(map(self.single, inputs))
        self.ops.append(Op(kind, refs, dim, weights, bias, args))
        is_source = kind == "input" and args["name"] == "input"
        self._reaches.append((0, 0) if is_source else self.reach(list(refs)))
        return [Ref(len(self.ops) - 1)]

    def reach(self, signal: Signal) -> tuple[float, float]:
        """The first and last frame of features that `signal` at time 0 can't do without."""
        spans = [[time + part.offset for time in self._reaches[part.op]] for part in signal if isinstance(part, Ref)]
        return min((span[0] for span in spans), default=np.inf), max((span[1] for span in spans), default=-np.inf)

    def if_present(self, x: Signal) -> Signal:
        """`x`, or zeros where the features that it needs were not given."""
        self._present = self._present or self.emit("input", [], 1, name=PRESENT)
        first, last = (self.shift(self._present, int(time)) for time in self.reach(x))
        masked = self.mul(x, self.mul(first, last))
        self._reaches[-1] = self.reach([])
        return masked

    def single(self, signal: Signal) -> Ref:
        if len(signal) > 1:
            (joined,) = self.emit("concat", [[part] for part in self._varying(signal)], self.dim(signal))
            signal = [joined]
        return self._varying(signal)[0]

    def _varying(self, signal: Signal) -> list[Ref]:
        """`signal` with its constants as values, which borrow their length and batch from another part."""
        like = next((part for part in signal if isinstance(part, Ref)), None)
        if like is None:
            raise SenoneError("its input is constant")
        return [
            part
            if isinstance(part, Ref)
            else self.single(self.offset(self.scale(self.gather([like], np.zeros(len(part))), 0), fixed(part)))
            for part in signal
        ]

    def unary(self, kind: str, x: Signal, **args: Any) -> Signal:
        return self.emit(kind, [x], self.dim(x), **args)

    def shift(self, x: Signal, frames: int) -> Signal:
        return [Ref(part.op, part.offset + frames) if isinstance(part, Ref) else part for part in x]

    def columns(self, x: Signal, start: int, count: int) -> Signal:
        if not 0 <= start < start + count <= self.dim(x):
            raise SenoneError(f"columns {start} to {start + count} are not among {self.dim(x)}")
        out: Signal = []
        for part, dim in zip(x, self.dims(x), strict=True):
            first, last = max(start, 0), min(start + count, dim)
            if last - first == dim:
                out.append(part)
            elif first < last and isinstance(part, Ref):
                out += self.emit("columns", [[part]], last - first, start=first)
            elif first < last and isinstance(part, np.ndarray):
                out.append(part[first:last])
            start -= dim
        return out

    def split(self, x: Signal, count: int) -> list[Signal]:
        size = self.dim(x) // count
        self.expect(x, size * count)
        return [self.columns(x, index * size, size) for index in range(count)]

    def gather(self, x: Signal, indices: np.ndarray, block: int = 1) -> Signal:
        if self.dim(x) % block or not 0 <= indices.min() <= indices.max() < self.dim(x) // block:
            raise SenoneError("it reads columns that its input lacks")
        return self.emit("gather", [x], len(indices) * block, indices=indices.astype(np.int64), block=block)

    def reshape(self, x: Signal, dim: int) -> Signal:
        if dim <= 0 or (self.dim(x) % dim and dim % self.dim(x)):
            raise SenoneError(f"{self.dim(x)} columns don't divide into blocks of {dim}")
        return x if dim == self.dim(x) else self.emit("reshape", [x], dim)

    def _producer(self, x: Signal) -> tuple[Op, Signal] | None:
        """The operation that `x` is, and its inputs at `x`'s time, where folding is allowed."""
        if self.training or len(x) > 1 or not isinstance(x[0], Ref):
            return None
        op = self.ops[x[0].op]
        return op, self.shift(list(op.inputs), x[0].offset)

    def linear(self, x: Signal, matrix: Weights, bias: Weights | None = None) -> Signal:
        rows, width = matrix.value.shape
        self.expect(x, width)
        if bias and bias.value.shape != (rows,):
            raise SenoneError("its bias does not fit its matrix")
        if self.training:
            return self.emit("linear", [[part] for part in self._varying(x)], rows, matrix, bias)

        total = np.zeros(rows) if bias is None else bias.value.astype(float)
        waiting = list(zip(x, np.hsplit(matrix.value, np.cumsum(self.dims(x))[:-1]), strict=True))
        parts, blocks = [], []
        while waiting:
            part, block = waiting.pop(0)
            op, inputs = self._producer([part]) or (None, [])
            if op is None:
                total += block @ part
            elif op.weights and op.kind == "offset":
                total += block @ op.weights.value
                waiting.insert(0, (inputs[0], block))
            elif op.weights and op.kind == "scale":
                waiting.insert(0, (inputs[0], block * op.weights.value))
            elif op.weights and op.kind == "linear" and len(x) == 1 and op.dim >= self.dim(inputs):
                total += block @ op.bias.value if op.bias else 0
                merged = np.hsplit(block @ op.weights.value, np.cumsum(self.dims(inputs))[:-1])
                waiting[:0] = zip(inputs, merged, strict=True)
            else:
                parts.append([part])
                blocks.append(block)
        return self.emit("linear", parts, rows, fixed(np.hstack(blocks)), fixed(total) if total.any() else None)

    def _per_column(self, x: Signal, weights: Weights | float) -> Weights:
        weights = weights if isinstance(weights, Weights) else fixed(np.full(self.dim(x), weights))
        self.expect(x, len(weights.value) if weights.value.ndim == 1 else -1)
        return weights

    def scale(self, x: Signal, by: Weights | float) -> Signal:
        factors = self._per_column(x, by)
        if factors.key is None and (factors.value == 1).all():
            return x
        if _is_constant(x):
            return [np.concatenate(x) * factors.value]
        op, inputs = self._producer(x) or (None, [])
        if op and op.weights and op.kind == "linear":
            bias = op.bias and fixed(op.bias.value * factors.value)
            return self.linear(inputs, fixed(op.weights.value * factors.value[:, None]), bias)
        return self.emit("scale", [x], self.dim(x), factors)

    def offset(self, x: Signal, by: Weights | float) -> Signal:
        terms = self._per_column(x, by)
        if _is_constant(x):
            return [np.concatenate(x) + terms.value]
        op, inputs = self._producer(x) or (None, [])
        if op and op.weights and op.kind == "linear":
            return self.linear(inputs, op.weights, fixed(terms.value + (op.bias.value if op.bias else 0)))
        return self.emit("offset", [x], self.dim(x), terms)

    def add(self, x: Signal, y: Signal) -> Signal:
        return self._binary("add", x, y)

    def mul(self, x: Signal, y: Signal) -> Signal:
        """Where `y` has one column, it scales all of `x`'s."""
        return self._binary("mul", x, y)

    def _binary(self, kind: str, x: Signal, y: Signal) -> Signal:
        if kind == "add" or self.dim(y) > 1:
            self.expect(y, self.dim(x))
            x, y = (y, x) if _is_constant(x) else (x, y)
        if _is_constant(y):
            constant = fixed(np.concatenate(y) * np.ones(self.dim(x)))
            return self.offset(x, constant) if kind == "add" else self.scale(x, constant)
        return self.emit(kind, [x, y], self.dim(x))

    def sum_groups(self, x: Signal, size: int) -> Signal:
        """The sum of each run of `size` columns."""
        return self.reshape(self.emit("sum", [self.reshape(x, size)], 1), self.dim(x) // size)


def _is_constant(signal: Signal) -> bool:
    return not any(isinstance(part, Ref) for part in signal)
