"""Kaldi's lossy matrix formats.

`CM2` and `CM3` spread 16 or 8 bits evenly over the matrix's range. `CM` keeps each column's 0th, 25th, 75th
and 100th percentile, and a byte for each value: bytes 0, 64, 192 and 255 stand for those, with lines between.
"""

import struct

import numpy as np

_KNOTS = np.array([0, 64, 192, 255])
# Row q holds the share of quantile q in the value of each byte.
_SHARES = np.stack([np.interp(np.arange(256), _KNOTS, unit) for unit in np.eye(4)]).astype(np.float32)


def uniform(codes: np.ndarray, low: float | np.ndarray, span: float | np.ndarray) -> np.ndarray:
    return np.float32(low) + codes * np.float32(span / np.iinfo(codes.dtype).max)


def by_quantiles(codes: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The matrix [rows, columns] for `codes` [columns, rows] and `quantiles` [columns, 4]."""
    if len(codes) > codes.shape[1] * 16:  # a table for each column would dwarf the matrix
        return np.einsum("cq,qcr->rc", quantiles, _SHARES[:, codes])
    return np.take_along_axis(quantiles @ _SHARES, codes, axis=1).T


def compress(matrix: np.ndarray) -> bytes:
    """`matrix` as a binary `CM` object, or `CM2` where it has too few rows to pay for the quantiles."""
    rows, columns = matrix.shape
    low = float(matrix.min())
    span = float(matrix.max()) - low or 1.0
    header = struct.pack("<ffii", low, span, rows, columns)

    def sixteen_bits(values: np.ndarray) -> np.ndarray:
        return np.rint((values - low) * (65535 / span)).clip(0, 65535)

    if rows <= 8:
        return b"CM2 " + header + sixteen_bits(matrix).astype("<u2").tobytes()
    by_column = np.ascontiguousarray(matrix.T)
    ranked = sixteen_bits(np.sort(by_column)[:, [0, rows // 4, 3 * (rows // 4), rows - 1]])
    # The format wants the four strictly increasing.
    steps = np.arange(4)
    knots = (np.maximum.accumulate(np.minimum(ranked - steps, 65532), axis=1) + steps).astype("<u2")
    quantiles = uniform(knots, low, span)
    codes = np.zeros(by_column.shape, np.float32)
    for piece, width in enumerate(np.diff(_KNOTS).tolist()):
        start, end = quantiles[:, piece, None], quantiles[:, piece + 1, None]
        codes += ((by_column - start) * (width / np.maximum(end - start, 1e-20))).clip(0, width)
    return b"CM " + header + knots.tobytes() + np.rint(codes).astype("u1").tobytes()
