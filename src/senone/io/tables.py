"""Kaldi's tables: archives of `key object` (ark) and lists of `key location` (scp)."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from senone.errors import SenoneError
from senone.io.files import open_output
from senone.io.kaldi import Reader, Writer
from senone.io.mapping import kept_mapped, let_go, mapped
from senone.io.spool import limited, printed_by
from senone.io.text import read_keyed, write_lines

T = TypeVar("T")

_BOUNDS = r"\d{0,18}:\d{0,18}"
_LOCATION = re.compile(
    rf"(?P<source>.+?)(?::(?P<offset>\d{{1,18}}))?(?:\[(?P<ranges>(?:{_BOUNDS})?(?:,{_BOUNDS})?)\])?"
)


class Location(NamedTuple):
    """The right-hand side of an scp line: `file`, `file:offset` or `command |`, then maybe `[rows,columns]`."""

    source: str
    offset: int = 0
    ranges: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Location":
        if (text := text.strip()) and ":" not in text:
            return cls(text)
        match = _LOCATION.fullmatch(text)
        if match is None:
            raise SenoneError("a list names an id with no location")
        return cls(match["source"], int(match["offset"] or 0), match["ranges"])

    def __str__(self) -> str:
        offset = f":{self.offset}" if self.offset else ""
        return self.source + offset + (f"[{self.ranges}]" if self.ranges else "")

    @property
    def is_pipe(self) -> bool:
        return self.source.endswith("|")

    def printed(self) -> Iterator[bytes]:
        return printed_by(self.source[:-1])

    def open(self) -> Reader:
        data = b"".join(limited(self.printed())) if self.is_pipe else kept_mapped(self.source)
        let_go(data)
        return Reader(data, self.source, self.offset)

    def cut(self, matrix: np.ndarray) -> np.ndarray:
        """The part of `matrix` that the ranges name. Kaldi's ranges include their ends."""
        parts: list[slice] = []
        for size, bounds in zip(matrix.shape, (self.ranges or "").split(","), strict=False):
            first, _, last = bounds.partition(":")
            start, end = int(first or 0), int(last or size - 1) + 1
            # Rows worked out from segment times may overshoot by a frame or two.
            if start >= min(end, size) or end > size + (0 if parts else 3):
                raise SenoneError(f"range [{self.ranges}] is outside a matrix of {matrix.shape}", self.source)
            parts.append(slice(start, end))
        return np.ascontiguousarray(matrix[tuple(parts)])


class Table(Mapping[str, T], Generic[T]):
    """Objects by key, each read when it is asked for."""

    def __init__(self, locations: dict[str, Location], parser: Callable[[Reader], T]):
        self.locations, self.parser = locations, parser

    @classmethod
    def from_scp(cls, path: Path, parser: Callable[[Reader], T]) -> "Table[T]":
        locations = {}
        for key, (number, text) in read_keyed(path).items():
            if not text:
                raise SenoneError(f"{key} has no location", path, number)
            locations[key] = Location.parse(text)
        return cls(locations, parser)

    @classmethod
    def from_ark(
        cls, path: Path, parser: Callable[[Reader], T], skip: Callable[[Reader], object] | None = None
    ) -> "Table[T]":
        """`skip`, if given, is a quicker way past an object than `parser`."""
        entries = _entries(Reader(kept_mapped(path), path), skip or parser)
        locations = {key: Location(str(path), offset) for key, offset, _ in entries}
        return cls(locations, parser)

    def __getitem__(self, key: str) -> T:
        location = self.locations[key]
        value = location.open().parse(self.parser)
        if location.ranges and isinstance(value, np.ndarray):
            return location.cut(value)  # type: ignore[return-value]
        return value

    def num_rows(self, key: str) -> int:
        """Of a matrix, from its header alone where that is enough."""
        location = self.locations[key]
        return len(self[key]) if location.ranges else location.open().parse(Reader.num_rows)  # type: ignore[arg-type]

    def __contains__(self, key: object) -> bool:
        return key in self.locations

    def __iter__(self) -> Iterator[str]:
        return iter(self.locations)

    def __len__(self) -> int:
        return len(self.locations)


def read_ark(source: Path | str, parser: Callable[[Reader], T]) -> Iterator[tuple[str, T]]:
    """Each entry of an archive: a file, or a string that ends in `|` for a command that prints one."""
    reader = Location(source).open() if isinstance(source, str) else Reader(mapped(source), source)
    for key, _, value in _entries(reader, parser):
        yield key, value


def _entries(reader: Reader, parser: Callable[[Reader], T]) -> Iterator[tuple[str, int, T]]:
    """Each key, where its object begins, and that object."""
    while not reader.at_end():
        key = reader.token()
        if reader.data[reader.position - 1 : reader.position] == b"\n":
            reader.position -= 1  # the line's end belongs to a text object
        offset = reader.position
        yield key, offset, reader.parse(parser)
        let_go(reader.data)


def _entry(key: str, value: T, write: Callable[[Writer, T], object], binary: bool = True) -> tuple[bytes, bytes]:
    """An entry's key and its object, as an archive holds them."""
    out = Writer(binary)
    write(out, value)
    return f"{key} ".encode(), out.content()


def archived(entries: Iterable[tuple[str, T]], write: Callable[[Writer, T], object]) -> bytes:
    """As a stretch of a binary archive."""
    return b"".join(part for key, value in entries for part in _entry(key, value, write))


@contextmanager
def ark_writer(
    path: Path, write: Callable[[Writer, T], object], scp: Path | None = None, binary: bool = True
) -> Iterator[Callable[[str, T], None]]:
    """Yield a function that adds an entry to an archive, and to its list `scp` if one is named."""
    index, whole = [], str(path.absolute())
    with open_output(path) as stream:

        def add(key: str, value: T) -> None:
            name, content = _entry(key, value, write, binary)
            stream.write(name)
            if scp:
                index.append(f"{key} {whole}:{stream.tell()}")
            stream.write(content)

        yield add
    if scp:
        write_lines(scp, sorted(index))


def write_ark(
    path: Path,
    entries: Iterable[tuple[str, T]],
    write: Callable[[Writer, T], object],
    scp: Path | None = None,
    binary: bool = True,
) -> None:
    with ark_writer(path, write, scp, binary) as add:
        for key, value in entries:
            add(key, value)


def remove_later_jobs(folder: Path, pattern: str, count: int) -> None:
    """Kaldi's scripts read all of `ali.*.gz` and the like, so those of an earlier run with more jobs must go."""
    for path in folder.glob(pattern):
        if (number := path.name.split(".")[1]).isdigit() and int(number) > count:
            path.unlink()
