"""Large text files as blocks of fields, whose words are numbered without a Python string for each."""

import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError
from senone.io.files import open_input
from senone.io.text import read_lines, split_words
from senone.runtime.jit import helper, kernel

LONGEST_LINE = 1 << 27  # some collections of text are all one line

_BLOCK_CHARACTERS = 1 << 20
_IS_BLANK = np.array([code < 128 and chr(code).isspace() for code in range(256)])
_NEWLINE = ord("\n")


class Block(NamedTuple):
    """Whole lines, none of them blank. Line i has `widths[i]` fields, from field `firsts[i]` on."""

    data: np.ndarray
    spans: np.ndarray
    """[fields, 2]: where each field starts and ends in `data`."""
    firsts: np.ndarray
    widths: np.ndarray
    numbers: np.ndarray
    """Of the lines, in their file."""

    @classmethod
    def of(cls, text: str, first_number: int = 1) -> "Block":
        if not text.isascii():
            for character, plain in _unseen_characters().items():
                text = text.replace(character, plain)
        data = np.frombuffer(f"{text}\n".encode(errors="surrogateescape"), np.uint8)
        spans, line_ends = _split(data, _IS_BLANK)
        widths = np.diff(line_ends, prepend=0)
        filled = np.flatnonzero(widths)
        return cls(data, spans, (line_ends - widths)[filled], widths[filled], first_number + filled)

    def line(self, index: int) -> str:
        first = self.firsts[index]
        return self.data[self.spans[first, 0] : self.spans[first + self.widths[index] - 1, 1]].tobytes().decode()

    def lines_starting(self, character: str) -> np.ndarray:
        return np.flatnonzero(self.data[self.spans[self.firsts, 0]] == ord(character))

    def part(self, start: int, end: int | None = None) -> "Block":
        return Block(self.data, self.spans, self.firsts[start:end], self.widths[start:end], self.numbers[start:end])


def read_blocks(path: Path) -> Iterator[Block]:
    """The fields of the lines that `read_lines` gives."""
    with open_input(path) as stream:
        lines, number = io.TextIOWrapper(stream, "utf-8-sig"), 1
        try:
            while (text := lines.read(_BLOCK_CHARACTERS) + lines.readline(LONGEST_LINE)) and "\0" not in text:
                if len(text) == _BLOCK_CHARACTERS + LONGEST_LINE:
                    raise SenoneError(f"has a line that is longer than the limit of {LONGEST_LINE:,} characters", path)
                yield Block.of(text, number)
                number += text.count("\n")
            if not text:
                return
        except UnicodeDecodeError:
            pass
    if path.is_file():  # a pipe can't be read again
        for _ in read_lines(path):  # which stops at the fault, and says where it is
            pass
    raise SenoneError("is not UTF-8 text: save it as UTF-8", path)


@cache
def _unseen_characters() -> dict[str, str]:
    """The spaces and invisible marks beyond ASCII, each with what it amounts to."""
    characters = map(chr, range(0x80, 0x10000))
    return {character: " " * character.isspace() for character in characters if not split_words(character)}


@kernel
def _split(data: np.ndarray, is_blank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The span of each field, and the number of fields up to the end of each line. `data` ends in a newline."""
    edges, line_ends = np.empty(len(data) + 1, np.int64), np.empty(len(data) + 1, np.int64)
    num_edges, num_lines, was_blank = 0, 0, True
    for position in range(len(data)):  # with no branch, as the lengths of words can't be predicted
        blank = is_blank[data[position]]
        edges[num_edges] = position
        num_edges += blank != was_blank
        line_ends[num_lines] = num_edges >> 1
        num_lines += data[position] == _NEWLINE
        was_blank = blank
    return edges[:num_edges].reshape(-1, 2), line_ends[:num_lines]


class Spellings:
    """Numbers each distinct field from 0, in the order in which they are met."""

    def __init__(self) -> None:
        self._count = 0
        self._slots = np.full(1 << 10, -1, np.int32)
        self._starts = np.zeros(len(self._slots) // 4 + 1, np.int64)
        self._text = np.empty(1 << 12, np.uint8)

    def number(self, block: Block, fields: np.ndarray) -> np.ndarray:
        numbers, done = np.empty(len(fields), np.int32), 0
        while True:
            table = (self._slots, self._starts, self._text, self._count)
            done, self._count = _number(block.data, block.spans, fields, numbers, done, *table)
            if done == len(fields):
                return numbers
            if self._count + 1 < len(self._starts):
                self._text = np.resize(self._text, 2 * len(self._text))
            else:
                self._starts = np.resize(self._starts, 2 * self._count + 1)
                self._slots = np.full(2 * len(self._slots), -1, np.int32)
                _fill_slots(self._slots, self._starts, self._text, self._count)

    def words(self) -> list[str]:
        """Each field by its number, spelled as `split_words` would: two of them may then be equal."""
        text, starts = self._text.tobytes(), self._starts[: self._count + 1].tolist()
        fields = (text[starts[i] : starts[i + 1]].decode(errors="surrogateescape") for i in range(self._count))
        return ["".join(split_words(field)) for field in fields]


@helper
def _slot(data: np.ndarray, start: int, end: int, slots: np.ndarray, starts: np.ndarray, text: np.ndarray) -> int:
    """The slot of the hash table that holds `data[start:end]`, or the free one where it belongs."""
    slot = 0
    for position in range(start, end):
        slot = (slot + data[position]) * 0x2545F4914F6CDD1D
    slot >>= 32
    while True:
        slot &= len(slots) - 1
        held = slots[slot]
        if held < 0:
            return slot
        if starts[held + 1] - starts[held] == end - start:
            shift, differing = starts[held] - start, 0
            for position in range(start, end):
                differing += data[position] != text[position + shift]
            if not differing:
                return slot
        slot += 1


@kernel
def _fill_slots(slots: np.ndarray, starts: np.ndarray, text: np.ndarray, count: int) -> None:
    for number in range(count):
        slots[_slot(text, starts[number], starts[number + 1], slots, starts, text)] = number


@kernel
def _number(
    data: np.ndarray,
    spans: np.ndarray,
    fields: np.ndarray,
    numbers: np.ndarray,
    done: int,
    slots: np.ndarray,
    starts: np.ndarray,
    text: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Fill `numbers` from `done` on, until the table is full. Returns how many are filled, and the table's size."""
    for index in range(done, len(fields)):
        start, end = spans[fields[index], 0], spans[fields[index], 1]
        slot = _slot(data, start, end, slots, starts, text)
        if slots[slot] < 0:
            if count + 1 == len(starts) or starts[count] + end - start > len(text):
                return index, count
            for position in range(start, end):
                text[starts[count] + position - start] = data[position]
            starts[count + 1] = starts[count] + end - start
            slots[slot] = count
            count += 1
        numbers[index] = slots[slot]
    return len(fields), count
