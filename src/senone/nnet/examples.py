"""Kaldi's nnet2 examples: a frame's label, its spliced input and maybe a speaker's vector.

All records of an archive are alike but for their keys, so it is read and written as one array of records.
"""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.io import compressed
from senone.io.kaldi import Reader, Writer
from senone.io.mapping import mapped
from senone.runtime.jit import kernel

_KEY_DIGITS = 10
_SPACE, _BINARY, _TOKEN_END = b" B>"


class Examples(NamedTuple):
    labels: np.ndarray
    frames: np.ndarray
    """float32 [examples, window, dim]"""
    speakers: np.ndarray
    """float32 [examples, dim], which may be 0."""
    left_context: int

    def select(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.labels[rows], self.frames[rows], self.speakers[rows], self.left_context)


def pack_examples(examples: Examples, numbers: np.ndarray) -> np.ndarray:
    """Records of an archive, as rows of bytes, with `numbers` as their keys. Frames keep 16 bits."""
    count, window, dim = examples.frames.shape
    low = examples.frames.min(axis=(1, 2), initial=0)
    span = examples.frames.max(axis=(1, 2), initial=1e-3) - low
    codes = (examples.frames - low[:, None, None]) * (65535 / span)[:, None, None] + np.float32(0.5)
    tail = Writer().token("<LeftContext>").integer(examples.left_context)
    tail.token("<SpkInfo>", "FV").integer(examples.speakers.shape[1])
    pieces: list[bytes | np.ndarray] = [
        (numbers[:, None] // 10 ** np.arange(_KEY_DIGITS)[::-1] % 10 + ord("0")).astype("u1"),
        b" " + Writer().token("<NnetExample>", "<Lab1>").integer(1).content(),
        examples.labels.astype("<i4")[:, None],
        b"<InputFrames> CM2 ",
        np.column_stack([low, span]).astype("<f4"),
        struct.pack("<ii", window, dim),
        codes.astype("<u2").reshape(count, window * dim),
        tail.content()[2:],
        examples.speakers.astype("<f4"),
        b"</NnetExample> ",
    ]
    return np.hstack(
        [np.tile(np.frombuffer(p, "u1"), (count, 1)) if isinstance(p, bytes) else p.view("u1") for p in pieces]
    )


class ExampleArchive:
    """A memory-mapped archive, ours or Kaldi's, whose examples are decoded as they are asked for."""

    def __init__(self, path: Path):
        reader = Reader(mapped(path), path)
        reader.check(not reader.at_end(), "holds no examples")
        reader.token()
        self._origin = reader.position
        size = reader.parse(self._read_layout)
        data = np.frombuffer(reader.data, np.uint8)
        self._starts = np.empty(len(data) // size, np.int64)
        count = _find_records(data, size, self._starts)
        if count < 0:
            raise SenoneError("is truncated, or its examples are not all alike", path)
        self._starts = self._starts[:count]
        self._records = np.lib.stride_tricks.sliding_window_view(data, size)

    def _read_layout(self, reader: Reader) -> int:
        """Note where the parts of the first example lie, and return its size."""
        reader.check(reader.binary, "only binary examples are supported")
        reader.expect("<NnetExample>")
        reader.check(
            reader.accept("<Lab1>") and reader.integer() == 1,
            "only examples with one label each are supported",
        )
        self._label = reader.position - self._origin
        reader.unpack("i")
        self._kind = reader.expect("<InputFrames>").peek()
        reader.check(self._kind in ("CM", "CM2", "CM3"), "an example's frames must be compressed")
        self._matrix = reader.position + len(self._kind) + 1 - self._origin
        self.window, self.dim = reader.stored_array().shape
        self._matrix_end = reader.position - self._origin
        self.left_context = reader.expect("<LeftContext>").integer()
        self.speaker_dim = len(reader.expect("<SpkInfo>").vector())
        self._speaker_end = reader.position - self._origin
        reader.expect("</NnetExample>")
        return reader.position - self._origin

    def __len__(self) -> int:
        return len(self._starts)

    def read(self, rows: np.ndarray | slice = slice(None)) -> Examples:
        records = self._records[self._starts[rows]]

        def field(first: int, last: int, dtype: str) -> np.ndarray:
            return records[:, first:last].view(dtype)

        body, count = self._matrix + 16, len(records)
        low, span = field(self._matrix, self._matrix + 8, "<f4").T[..., None]
        if self._kind == "CM":
            quantiles = compressed.uniform(field(body, body + 8 * self.dim, "<u2"), low, span).reshape(-1, 4)
            codes = field(body + 8 * self.dim, self._matrix_end, "u1").reshape(-1, self.window)
            frames = compressed.by_quantiles(codes, quantiles).reshape(self.window, count, self.dim).transpose(1, 0, 2)
        else:
            frames = compressed.uniform(
                field(body, self._matrix_end, "<u2" if self._kind == "CM2" else "u1"), low, span
            )
        speakers = field(self._speaker_end - 4 * self.speaker_dim, self._speaker_end, "<f4")
        labels = field(self._label, self._label + 4, "<i4")[:, 0].astype(np.int64)
        return Examples(labels, frames.reshape(count, self.window, self.dim), speakers, self.left_context)


@kernel
def _find_records(data: np.ndarray, size: int, starts: np.ndarray) -> int:
    """Where each example begins after its key, and how many there are; -1 if one is not where it should be."""
    position = count = 0
    while position < len(data):
        while position < len(data) and data[position] != _SPACE:
            position += 1
        position += 1
        end = position + size
        if end > len(data) or data[position] != 0 or data[position + 1] != _BINARY or data[end - 2] != _TOKEN_END:
            return -1
        starts[count] = position
        count, position = count + 1, end
    return count
