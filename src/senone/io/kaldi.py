"""Kaldi's object format: tokens, numbers, vectors and matrices, in binary or text.

A binary object starts with the bytes `\\0B`. Tokens end in a space. A binary number is its size in one byte,
then its little-endian bytes. Vectors and matrices carry a type token (`FV`, `DM`, `CM2`...) and their shape.
"""

import mmap
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from senone.errors import SenoneError
from senone.io import compressed
from senone.io.files import read_bytes, write_bytes

T = TypeVar("T")
Buffer = bytes | mmap.mmap

_TOKEN = re.compile(rb"\s*(\S{1,4096})\s?")
_BLANKS = re.compile(rb"\s*")
_BRACKETED = re.compile(rb"\s*\[([^\]]*)\][ \t]*\r?\n?")
_LINE = re.compile(rb"([^\n]*)\n?")
_REALS: dict[str, np.dtype] = {"F": np.dtype("<f4"), "D": np.dtype("<f8")}
_SIZED_INT = np.dtype([("size", "i1"), ("value", "<i4")])


class Reader:
    """A cursor over a buffer. No size is trusted before it is checked against the bytes that are left."""

    def __init__(self, data: Buffer, name: str | Path, position: int = 0):
        self.data, self.name, self.position = data, name, position
        self.binary = False

    def fail(self, message: str) -> NoReturn:
        raise SenoneError(f"{message} (at byte {self.position})", self.name)

    def check(self, condition: object, message: str) -> None:
        if not condition:
            self.fail(message)

    def parse(self, parser: Callable[["Reader"], T]) -> T:
        """Read one object, binary or text as its first bytes say."""
        self.binary = self.data[self.position : self.position + 2] == b"\0B"
        if self.binary:
            self.position += 2
        try:
            return parser(self)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            self.fail(f"is damaged or of another kind: {str(error)[:120]}")

    def at_end(self) -> bool:
        return self._match(_BLANKS, advance=False).end() == len(self.data)

    def _match(self, pattern: re.Pattern[bytes], advance: bool = True) -> re.Match[bytes]:
        match = pattern.match(self.data, self.position)
        if match is None:
            self.fail("ends too soon or is damaged")
        if advance:
            self.position = match.end()
        return match

    def _claim(self, size: int) -> int:
        if not 0 <= size <= len(self.data) - self.position:
            self.fail("ends too soon: it is truncated or damaged")
        self.position += size
        return self.position - size

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from("<" + layout, self.data, self._claim(struct.calcsize("<" + layout)))

    def view(self, dtype: Any, *shape: int) -> np.ndarray:
        """Raw values, read-only and not copied."""
        self.check(min(shape) >= 0, "holds a negative size")
        count = shape[0] if len(shape) == 1 else shape[0] * shape[1]
        start = self._claim(count * np.dtype(dtype).itemsize)
        return np.frombuffer(self.data, dtype, count, start).reshape(shape)

    def peek_byte(self) -> bytes:
        start = self.position if self.binary else self._match(_BLANKS, advance=False).end()
        return self.data[start : start + 1]

    def token(self) -> str:
        return self._match(_TOKEN)[1].decode(errors="replace")

    def peek(self) -> str:
        return self._match(_TOKEN, advance=False)[1].decode(errors="replace")

    def line(self) -> str:
        self.check(self.position < len(self.data), "ends too soon")
        return self._match(_LINE)[1].decode().strip()

    def expect(self, *tokens: str) -> Self:
        for token in tokens:
            found = self.token()
            if found != token:
                self.fail(f"expected {token}, found {found[:40]!r}")
        return self

    def accept(self, token: str) -> bool:
        """Read `token` if it comes next."""
        found = self.peek() == token
        if found:
            self.token()
        return found

    def integer(self) -> int:
        if not self.binary:
            return int(self.token())
        size, value = self.unpack("bi")
        self.check(abs(size) == 4, "expected an integer")  # -4 marks an unsigned one
        return value

    def count(self) -> int:
        """The number of items that follow, each of which takes at least a byte."""
        value = self.integer()
        self.check(0 <= value <= len(self.data) - self.position, f"claims {value} items that it can't hold")
        return value

    def real(self) -> float:
        if not self.binary:
            return float(self.token())
        (size,) = self.unpack("b")
        self.check(size in (4, 8), "expected a number")
        return self.unpack("f" if size == 4 else "d")[0]

    def boolean(self) -> bool:
        value = self.unpack("c")[0].decode() if self.binary else self.token()
        self.check(value in ("T", "F"), "expected T or F")
        return value == "T"

    def integers(self, width: int = 1) -> np.ndarray:
        """A list inside a model, of single numbers or of tuples of `width`."""
        if self.binary:
            return self.view("<i4", self.integer() * width).copy()
        return np.array(self._match(_BRACKETED)[1].replace(b",", b" ").split(), np.int32)

    def integer_rows(self, rows: int, columns: int) -> np.ndarray:
        """Many single integers in a row, read at once."""
        if not self.binary:
            return np.array([self.token() for _ in range(rows * columns)], np.int32).reshape(rows, columns)
        items = self.view(_SIZED_INT, rows, columns)
        self.check((items["size"] == 4).all(), "expected integers")
        return items["value"].copy()

    def table_integers(self) -> np.ndarray:
        """A list as tables hold it: an alignment or a transcript."""
        if self.binary:
            return self.integer_rows(1, self.integer())[0]
        return np.array(self._match(_LINE)[1].split(), np.int32)

    def stored_array(self) -> np.ndarray:
        """A vector or matrix in the precision that it was stored in; it may be a read-only view."""
        if not self.binary:
            body = self._match(_BRACKETED)[1]
            if b"\n" not in body:
                return np.array(body.split(), np.float64)
            return np.array([row.split() for row in body.splitlines() if row.strip()], np.float64)
        kind = self.token()
        if kind in ("FV", "DV"):
            return self.view(_REALS[kind[0]], self.integer())
        if kind in ("FM", "DM"):
            return self.view(_REALS[kind[0]], self.integer(), self.integer())
        self.check(kind in ("CM", "CM2", "CM3"), f"expected a vector or matrix, found {kind[:20]!r}")
        low, span, rows, columns = self.unpack("ffii")
        if kind != "CM":
            return compressed.uniform(self.view("<u2" if kind == "CM2" else "u1", rows, columns), low, span)
        quantiles = compressed.uniform(self.view("<u2", columns, 4), low, span)
        return compressed.by_quantiles(self.view("u1", columns, rows), quantiles)

    def skip_array(self) -> None:
        """Go past a vector or matrix without decompressing it."""
        if not (self.binary and self.accept("CM")):
            self.stored_array()
            return
        _, _, rows, columns = self.unpack("ffii")
        self.view("u1", columns, rows + 8)

    def num_rows(self) -> int:
        if self.binary and self.peek().startswith("CM"):
            self.token()
            return self.unpack("ffii")[2]
        return len(self.stored_array())

    def array(self, dtype: Any = np.float32) -> np.ndarray:
        return np.array(self.stored_array(), dtype, order="C")

    def vector(self, dtype: Any = np.float32) -> np.ndarray:
        values = self.array(dtype)
        self.check(values.ndim == 1, "expected a vector, found a matrix")
        return values

    def matrix(self, dtype: Any = np.float32) -> np.ndarray:
        values = self.array(dtype)
        if values.ndim == 2:
            return values
        self.check(not self.binary, "expected a matrix, found a vector")
        return values.reshape(min(1, values.size), values.size)

    def symmetric(self) -> np.ndarray:
        """A symmetric matrix, stored as its lower triangle."""
        if self.binary:
            kind, size = self.token(), self.count()
            self.check(kind in ("FP", "DP"), "expected a packed matrix")
            triangle = self.view(_REALS[kind[0]], size * (size + 1) // 2)
        else:
            triangle = np.array(self._match(_BRACKETED)[1].split(), np.float64)
            size = int(np.sqrt(2 * len(triangle)))
        full = np.zeros((size, size))
        full[np.tril_indices(size)] = triangle
        return full + np.tril(full, -1).T


class Writer:
    """Collects one object. Each method returns the writer, so that calls chain."""

    def __init__(self, binary: bool = True):
        self.binary = binary
        self.parts: list[bytes] = [b"\0B"] if binary else []

    def content(self) -> bytes:
        return b"".join(self.parts)

    def raw(self, content: bytes) -> Self:
        self.parts.append(content)
        return self

    def foreign(self, content: bytes) -> Self:
        """A whole object in OpenFst's binary format, which goes without Kaldi's mark."""
        self.parts = [content]
        return self

    def token(self, *tokens: object) -> Self:
        return self.raw("".join(f"{token} " for token in tokens).encode())

    def newline(self) -> Self:
        return self if self.binary else self.raw(b"\n")

    def integer(self, value: int, signed: bool = True) -> Self:
        return self.raw(struct.pack("<bi", 4 if signed else -4, value)) if self.binary else self.token(value)

    def real(self, value: float, double: bool = False) -> Self:
        if self.binary:
            return self.raw(struct.pack("<bd", 8, value) if double else struct.pack("<bf", 4, value))
        return self.token(float(value) if double else np.float32(value))

    def boolean(self, value: bool) -> Self:
        letter = "T" if value else "F"
        return self.raw(letter.encode()) if self.binary else self.token(letter)

    def integers(self, values: Iterable[int] | np.ndarray, width: int = 1) -> Self:
        rows = np.array(values if isinstance(values, np.ndarray) else list(values), "<i4").reshape(-1, width)
        if self.binary:
            return self.integer(len(rows)).raw(rows.tobytes())
        return self.token("[", *(",".join(map(str, row)) for row in rows.tolist()), "]").newline()

    def integer_rows(self, values: np.ndarray) -> Self:
        if not self.binary:
            return self.raw("".join(" ".join(map(str, row)) + " \n" for row in values.tolist()).encode())
        items = np.empty(values.shape, _SIZED_INT)
        items["size"], items["value"] = 4, values
        return self.raw(items.tobytes())

    def table_integers(self, values: np.ndarray) -> Self:
        return (self.integer(len(values)) if self.binary else self).integer_rows(values[None])

    def _rows(self, rows: Iterable[np.ndarray]) -> Self:
        return self.raw((" [" + "".join("\n  " + " ".join(map(str, row)) for row in rows) + " ]\n").encode())

    def array(self, values: np.ndarray) -> Self:
        """A vector or matrix, in double precision only if that is what it has."""
        precision = "D" if values.dtype == np.float64 else "F"
        if not self.binary:
            return self._rows(values) if values.ndim == 2 else self.token(" [", *values).raw(b"]\n")
        self.token(precision + "VM"[values.ndim - 1])
        for size in values.shape:
            self.integer(size if values.size else 0)
        return self.raw(values.astype(_REALS[precision], copy=False).tobytes())

    def compressed(self, matrix: np.ndarray) -> Self:
        return self.raw(compressed.compress(matrix)) if self.binary and matrix.size else self.array(matrix)

    def symmetric(self, values: np.ndarray) -> Self:
        if not self.binary:
            return self._rows(row[: index + 1] for index, row in enumerate(values))
        triangle = values[np.tril_indices(len(values))].astype("<f8")
        return self.token("DP").integer(len(values)).raw(triangle.tobytes())


def read_object(path: Path, parser: Callable[[Reader], T]) -> T:
    content = read_bytes(path)
    if not content:
        raise SenoneError("is empty", path)
    return Reader(content, path).parse(parser)


def write_object(path: Path, *writers: Callable[[Writer], object], binary: bool = True) -> None:
    """Write one file whose content is that of each of `writers` in turn."""
    out = Writer(binary)
    for write in writers:
        write(out)
    write_bytes(path, out.content())


def read_matrix(path: Path, dtype: Any = np.float32) -> np.ndarray:
    return read_object(path, lambda reader: reader.matrix(dtype))


def write_array(path: Path, values: np.ndarray, binary: bool = True) -> None:
    write_object(path, lambda out: out.array(values), binary=binary)
