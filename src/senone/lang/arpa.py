"""The ARPA format: for each order, lines of a log-probability, the words, and maybe a back-off weight."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.io.files import open_output
from senone.lang.fields import Block, Spellings
from senone.lang.symbols import SENTENCE_END, SENTENCE_START
from senone.runtime.jit import helper, kernel
from senone.runtime.workers import Workers

Section = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The words [count, n], log-probabilities and back-off weights of one order."""

NEVER = -99.0
"""How ARPA files spell the logarithm of zero."""
START, END = 0, 1
"""The numbers of <s> and </s> in every model's vocabulary."""

_DATA, _END_OF_DATA = "\\data\\", "\\end\\"
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
_SECTION = re.compile(r"\\(\d{1,9})-grams\s*:")
_LINES_AT_ONCE = 1 << 16
_LARGEST = 1e9  # no logarithm in a model comes near it
_LONGEST_NUMBER = len(f"\t{-_LARGEST:.6f}")
_POWERS_OF_TEN = 10.0 ** np.arange(-300, 301)
_INFINITY = np.frombuffer(b"infinity", np.uint8)
_TAB, _NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _EXPONENT = b"\t\n +-.0e"
_LOWER_CASE = 0x20


def starts_arpa(block: Block) -> bool:
    return any(block.line(index) == _DATA for index in block.lines_starting("\\"))


class _Lines:
    """A cursor over the lines of a file's blocks."""

    def __init__(self, blocks: Iterator[Block]):
        self._blocks, self._rest = blocks, Block.of("")

    def _has_more(self) -> bool:
        while not len(self._rest.firsts):
            if (block := next(self._blocks, None)) is None:
                return False
            self._rest = block
        return True

    def next(self) -> tuple[int | None, str]:
        """A line and its number. It is empty at the end of the file."""
        if not self._has_more():
            return None, ""
        block, self._rest = self._rest, self._rest.part(1)
        return int(block.numbers[0]), block.line(0)

    def until_heading(self) -> Iterator[Block]:
        """The lines before the next one that starts with a backslash."""
        while self._has_more():
            headings = self._rest.lines_starting("\\")
            end = headings[0] if len(headings) else len(self._rest.firsts)
            block, self._rest = self._rest.part(0, end), self._rest.part(end)
            yield block
            if len(headings):
                return


def parse_arpa(blocks: Iterator[Block], path: Path, highest_order: int) -> tuple[list[str], list[Section]]:
    """The vocabulary, and each order's n-grams as the file lists them."""
    lines = _Lines(blocks)
    while True:
        for _ in lines.until_heading():  # prose may come first
            pass
        if (line := lines.next()[1]) == _DATA:
            break
        if not line:
            raise SenoneError(f"is not an ARPA language model: it has no {_DATA} line", path)
    declared: dict[int, int] = {}
    number, line = lines.next()
    while count := _COUNT.fullmatch(line):
        declared[int(count[1])] = int(count[2])
        number, line = lines.next()
    spellings, sections = Spellings(), list[Section]()
    while (heading := _SECTION.fullmatch(line)) and int(heading[1]) == len(sections) + 1:
        if len(sections) == highest_order:
            raise SenoneError(f"has longer n-grams than the limit of {highest_order} words", path, number)
        blocks_of_order = chain([Block.of("")], lines.until_heading())  # an order may have no lines
        parts = [_parse_lines(block, len(sections) + 1, spellings, path) for block in blocks_of_order]
        words, log_probs, backoffs = map(np.concatenate, zip(*parts, strict=True))
        sections.append((words, log_probs, backoffs))
        number, line = lines.next()
    if not line and sum(len(words) for words, _, _ in sections) != sum(declared.values()):
        raise SenoneError(f"is truncated: it ends before {_END_OF_DATA}", path)
    if line not in ("", _END_OF_DATA) or not sections:
        raise SenoneError(f"expected \\{len(sections) + 1}-grams: or {_END_OF_DATA}, found {line[:40]!r}", path, number)

    ids = {SENTENCE_START: START, SENTENCE_END: END}
    spelled = (w.lower() if w.lower() in (SENTENCE_START, SENTENCE_END) else w for w in spellings.words())
    id_of = np.array([ids.setdefault(word, len(ids)) for word in spelled], np.int32)
    for words, _, _ in sections:
        words[:] = id_of[words]
    if END not in sections[0][0]:
        raise SenoneError(f"has no unigram for {SENTENCE_END}, so no sentence could end", path)
    return list(ids), sections


def _parse_lines(block: Block, order: int, spellings: Spellings, path: Path) -> Section:
    log_probs, backoffs = np.empty((2, len(block.firsts)), np.float32)
    fields = np.empty((len(block.firsts), order), np.int64)
    good = _parse_numbers(block.data, block.spans, block.firsts, block.widths, log_probs, backoffs, fields)
    if good < len(fields):
        expected = f"expected a log-probability, {order} word(s) and maybe a back-off weight"
        raise SenoneError(f"{expected}, found {block.line(good)[:60]!r}", path, int(block.numbers[good]))
    return spellings.number(block, fields.ravel()).reshape(-1, order), log_probs, backoffs


@kernel
def _parse_numbers(
    data: np.ndarray,
    spans: np.ndarray,
    firsts: np.ndarray,
    widths: np.ndarray,
    log_probs: np.ndarray,
    backoffs: np.ndarray,
    word_fields: np.ndarray,
) -> int:
    """Fill the last three arrays, up to the first bad line. Returns the number of good ones."""
    order = word_fields.shape[1]
    for line in range(len(firsts)):
        first, last = firsts[line], firsts[line] + widths[line] - 1
        log_prob = _real(data, spans[first, 0], spans[first, 1])
        backoff = _real(data, spans[last, 0], spans[last, 1]) if widths[line] == order + 2 else 0.0
        if not (order < widths[line] <= order + 2 and log_prob < _LARGEST and backoff < _LARGEST):
            return line
        log_probs[line], backoffs[line] = max(log_prob, NEVER), max(backoff, NEVER)
        for n in range(order):
            word_fields[line, n] = first + 1 + n
    return len(firsts)


@helper
def _digits(data: np.ndarray, position: int, value: float) -> tuple[int, float]:
    """Append the digits at `position` to `value`. A blank follows every field, so this stays within it."""
    while _ZERO <= data[position] <= _ZERO + 9:
        value = 10 * value + (data[position] - _ZERO)
        position += 1
    return position, value


@helper
def _sign(data: np.ndarray, position: int) -> tuple[int, float]:
    if data[position] == _MINUS:
        return position + 1, -1.0
    return position + (data[position] == _PLUS), 1.0


@helper
def _real(data: np.ndarray, start: int, end: int) -> float:
    """The number in `data[start:end]`, or NaN."""
    start, sign = _sign(data, start)
    position, value = _digits(data, start, 0.0)
    num_digits, power = position - start, 0.0
    if data[position] == _POINT:
        after, value = _digits(data, position + 1, value)
        num_digits += after - position - 1
        power -= after - position - 1
        position = after
    if not num_digits:
        for offset in range(min(end - start, len(_INFINITY))):
            if data[start + offset] | _LOWER_CASE != _INFINITY[offset]:
                return math.nan
        return sign * math.inf if end - start == 3 or end - start == len(_INFINITY) else math.nan
    if data[position] | _LOWER_CASE == _EXPONENT:
        exponent_start, exponent_sign = _sign(data, position + 1)
        position, exponent = _digits(data, exponent_start, 0.0)
        if position == exponent_start:
            return math.nan
        power += exponent_sign * exponent
    return sign * value * _POWERS_OF_TEN[int(min(max(power + 300, 0.0), 600.0))] if position == end else math.nan


def write_arpa(path: Path, vocabulary: list[str], sections: Sequence[Section], workers: Workers) -> None:
    encoded = [word.encode(errors="surrogateescape") for word in vocabulary]
    text, starts = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])

    def spell(section: Section) -> np.ndarray:
        words, *logarithms = section
        log_probs, backoffs = (np.nan_to_num(column, nan=NEVER).clip(NEVER, _LARGEST) for column in logarithms)
        return _spell_lines(np.ascontiguousarray(words), log_probs, backoffs, text, starts)

    with open_output(path) as stream:
        counts = "".join(f"ngram {n}={len(section[0])}\n" for n, section in enumerate(sections, 1))
        stream.write(f"{_DATA}\n{counts}".encode())
        for n, (words, log_probs, backoffs) in enumerate(sections, 1):
            stream.write(f"\n\\{n}-grams:\n".encode())
            cuts = (slice(first, first + _LINES_AT_ONCE) for first in range(0, len(words), _LINES_AT_ONCE))
            for lines in workers.map(spell, ((words[cut], log_probs[cut], backoffs[cut]) for cut in cuts)):
                stream.write(lines.data)
        stream.write(f"\n{_END_OF_DATA}\n".encode())


@kernel
def _spell_lines(
    words: np.ndarray, log_probs: np.ndarray, backoffs: np.ndarray, text: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    size = len(words) * 2 * _LONGEST_NUMBER
    for word in words.ravel():
        size += starts[word + 1] - starts[word] + 1
    out, end = np.empty(size, np.uint8), 0
    for line in range(len(words)):
        end = _spell_real(log_probs[line], out, end)
        for n in range(words.shape[1]):
            out[end] = _SPACE if n else _TAB
            end += 1
            for position in range(starts[words[line, n]], starts[words[line, n] + 1]):
                out[end] = text[position]
                end += 1
        if backoffs[line]:
            out[end] = _TAB
            end = _spell_real(backoffs[line], out, end + 1)
        out[end] = _NEWLINE
        end += 1
    return out[:end]


@helper
def _spell_real(value: float, out: np.ndarray, start: int) -> int:
    """Put `value` at `start`, with six decimals. Returns where it ends."""
    rest = int(abs(value) * 1e6 + 0.5)
    out[start] = _MINUS
    start += value < 0
    point, whole = start + 1, rest // 10_000_000
    while whole:
        point, whole = point + 1, whole // 10
    out[point] = _POINT
    for position in range(point + 6, start - 1, -1):
        if position != point:
            out[position] = _ZERO + rest % 10
            rest //= 10
    return point + 7
