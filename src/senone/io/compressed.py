"""Kaldi's lossy matrix formats.

`CM2` and `CM3` spread 16 or 8 bits evenly over the matrix's range. `CM` keeps each column's 0th, 25th, 75th
and 100th percentile, and a byte for each value: bytes 0, 64, 192 and 255 stand for those, with lines between.
"""

import struct

import numpy as np

from senone.runtime.jit import helper, kernel

_KNOTS = 0, 64, 192, 255
_FEWEST_ROWS = 9


def uniform(codes: np.ndarray, low: float | np.ndarray, span: float | np.ndarray) -> np.ndarray:
    return np.float32(low) + codes * np.float32(span / np.iinfo(codes.dtype).max)


def by_quantiles(codes: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The matrix [rows, columns] for `codes` [columns, rows] and `quantiles` [columns, 4]."""
    out = np.empty(codes.shape[::-1], np.float32)
    _decode(np.array(codes), np.ascontiguousarray(quantiles), out)
    return out


@kernel
def _decode(codes: np.ndarray, quantiles: np.ndarray, out: np.ndarray) -> None:
    values = np.empty(len(out), np.float32)
    for column in range(len(codes)):
        for row in range(len(out)):
            values[row] = quantiles[column, 0]
        for piece in range(3):
            start, width = np.float32(_KNOTS[piece]), np.float32(_KNOTS[piece + 1] - _KNOTS[piece])
            slope = (quantiles[column, piece + 1] - quantiles[column, piece]) / width
            for row in range(len(out)):
                values[row] += slope * _within(np.float32(codes[column, row]) - start, width)
        for row in range(len(out)):
            out[row, column] = values[row]


@helper
def _within(value: float, most: float) -> float:
    value = value if value > 0 else np.float32(0)
    return value if value < most else most


def _header(matrix: np.ndarray) -> tuple[float, float, bytes]:
    low = float(matrix.min())
    span = float(matrix.max()) - low or 1.0
    return low, span, struct.pack("<ffii", low, span, *matrix.shape)


def compress_evenly(matrix: np.ndarray) -> bytes:
    """`matrix` as a binary `CM2` object."""
    low, span, header = _header(matrix)
    return b"CM2 " + header + np.rint((matrix - low) * (65535 / span)).clip(0, 65535).astype("<u2").tobytes()


def compress(matrix: np.ndarray) -> bytes:
    """`matrix` as a binary `CM` object, or `CM2` where it has too few rows to pay for the quantiles."""
    if len(matrix) < _FEWEST_ROWS:
        return compress_evenly(matrix)
    by_column = np.array(matrix.T, np.float32, order="C")
    low, span, header = _header(by_column.T)
    knots, codes = np.empty((len(by_column), 4), "<u2"), np.empty(by_column.shape, np.uint8)
    _encode(by_column, np.sort(by_column), low, span / 65535, knots, codes)
    return b"CM " + header + knots.tobytes() + codes.tobytes()


@kernel
def _encode(
    columns: np.ndarray, ranked: np.ndarray, low: float, step: float, knots: np.ndarray, codes: np.ndarray
) -> None:
    rows = columns.shape[1]
    values = np.empty(rows, np.float32)
    for column in range(len(columns)):
        knot = -1
        for index, rank in enumerate((0, rows // 4, 3 * (rows // 4), rows - 1)):
            # The format wants the four strictly increasing.
            knot = max(knot + 1, min(int((ranked[column, rank] - low) / step + 0.5), 65532 + index))
            knots[column, index] = knot
        for row in range(rows):
            values[row] = 0.5
        for piece in range(3):
            start, width = np.float32(low + step * knots[column, piece]), np.float32(_KNOTS[piece + 1] - _KNOTS[piece])
            slope = np.float32(width / (step * (knots[column, piece + 1] - knots[column, piece])))
            for row in range(rows):
                values[row] += _within((columns[column, row] - start) * slope, width)
        for row in range(rows):
            codes[column, row] = np.int32(values[row])
