"""Streams that look at neighbouring frames: splicing, deltas and linear transforms."""

from functools import cache

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.options import Options
from senone.runtime.jit import kernel, lean_kernel
from senone.runtime.lanes import WIDTH, load, store


class SpliceOptions(Options):
    left_context: int = Field(4, ge=0, le=100)
    right_context: int = Field(4, ge=0, le=100)


class DeltaOptions(Options):
    delta_order: int = Field(2, ge=0, le=8)
    delta_window: int = Field(2, ge=1, le=20)


class Splice:
    """Each frame beside its neighbours, oldest first. The first and last frames repeat past the edges."""

    def __init__(self, dim: int, options: SpliceOptions):
        self.left, self.right = options.left_context, options.right_context
        self._held = np.empty((0, dim), np.float32)
        self._started = False

    def push(self, block: np.ndarray) -> np.ndarray:
        if len(block) and not self._started:
            self._held, self._started = block[:1].repeat(self.left, axis=0), True
        frames = np.concatenate([self._held, block], dtype=np.float32)
        count = max(0, len(frames) - self.left - self.right)
        self._held = frames[count:]
        return self._combine(frames, count)

    def finish(self) -> np.ndarray:
        return self.push(self._held[-1:].repeat(self.right, axis=0))

    def _combine(self, frames: np.ndarray, count: int) -> np.ndarray:
        width = (self.left + self.right + 1) * frames.shape[1]
        return np.ndarray((count, width), np.float32, frames, strides=frames.strides).copy()


class Deltas(Splice):
    """Each frame with its derivatives: the slope of a line fitted to its window, the slope of that, and so on."""

    def __init__(self, dim: int, options: DeltaOptions):
        self._filters, reach = _delta_filters(options)
        super().__init__(dim, reach)

    def _combine(self, frames: np.ndarray, count: int) -> np.ndarray:
        out = np.zeros((count, len(self._filters) * frames.shape[1]), np.float32)
        _filter(frames, self._filters, out)
        return out


class Transform:
    """y = A x, or A x + b where the matrix has a column more than the frames have."""

    def __init__(self, dim: int, matrix: np.ndarray):
        if matrix.shape[1] not in (dim, dim + 1):
            raise SenoneError(f"a transform of {matrix.shape[1]} columns can't take features of dimension {dim}")
        self._linear = np.asarray(matrix[:, :dim].T, np.float32)
        self._offset = matrix[:, dim:].sum(axis=1, dtype=np.float32)

    def push(self, block: np.ndarray) -> np.ndarray:
        out = block @ self._linear
        out += self._offset
        return out

    def finish(self) -> np.ndarray:
        return np.empty((0, len(self._offset)), np.float32)


class ExactTransform(Transform):
    """Slower, but a frame's last bit does not depend on how many come with it, as it does in BLAS."""

    def __init__(self, dim: int, matrix: np.ndarray):
        super().__init__(dim, matrix)
        self._columns = np.zeros((dim + 1, -(-len(matrix) // WIDTH) * WIDTH), np.float32)
        self._columns[:dim, : len(matrix)], self._columns[dim, : len(matrix)] = self._linear, self._offset

    def push(self, block: np.ndarray) -> np.ndarray:
        out = np.empty((len(block), self._columns.shape[1]), np.float32)
        _transform(block, self._columns, out)
        return np.ascontiguousarray(out[:, : len(self._offset)])


@lean_kernel
def _transform(frames: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """The last row of `columns` is the offset. Four frames share each load, and the last frame fills a short group."""
    (count, dim), width = frames.shape, columns.shape[1]
    for t in range(0, count, 4):
        u, v, w = min(t + 1, count - 1), min(t + 2, count - 1), min(t + 3, count - 1)
        for k in range(0, width, WIDTH):
            a = b = c = d = load(columns, dim * width + k)
            for i in range(dim):
                column = load(columns, i * width + k)
                a, b = a + frames[t, i] * column, b + frames[u, i] * column
                c, d = c + frames[v, i] * column, d + frames[w, i] * column
            store(out, t * width + k, a)
            store(out, u * width + k, b)
            store(out, v * width + k, c)
            store(out, w * width + k, d)


@cache
def _delta_filters(options: DeltaOptions) -> tuple[np.ndarray, SpliceOptions]:
    reach = options.delta_order * options.delta_window
    ramp = np.arange(-options.delta_window, options.delta_window + 1)
    filters = [np.eye(2 * reach + 1)[reach]]
    for _ in range(options.delta_order):
        filters.append(np.convolve(filters[-1], ramp / (ramp @ ramp), "same"))
    return np.array(filters, np.float32), SpliceOptions(left_context=reach, right_context=reach)


@kernel
def _filter(frames: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    dim = frames.shape[1]
    for t in range(len(out)):
        for order in range(len(filters)):
            target = out[t, order * dim : (order + 1) * dim]
            for tap in range(filters.shape[1]):
                weight = filters[order, tap]
                if weight != 0:
                    for d in range(dim):
                        target[d] += weight * frames[t + tap, d]
