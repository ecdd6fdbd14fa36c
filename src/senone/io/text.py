"""Text files as people save them, and words as people type them."""

import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from senone.errors import OnFault, SenoneError, stop
from senone.io.files import StrPath, open_input, open_output

READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
MEGABYTE = 1 << 20
LONGEST_LINE = 16 * MEGABYTE
HYPHEN, LINE_END = r"[-\u00ad\u2010]", r"[ \t]*+\r?\n[ \t]*+"

# Curly apostrophes and typographic hyphens become plain ones; soft hyphens and zero-width marks go.
_DIRECTION_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_TYPOGRAPHY = str.maketrans("\u2019\u2018\u2010\u2011", "''--", "\u00ad\u200b\u2060\ufeff" + _DIRECTION_MARKS)
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_HOLDS_NUL = "is not UTF-8 text (it holds NUL bytes, as UTF-16 does): save it as UTF-8"
_FIRST_READ = 1 << 14


def read_lines(path: Path, most_bytes: int | None = None, on_fault: OnFault = stop) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, stripped, with its number."""
    with open_input(path) as stream:
        source = io.BytesIO(_within(most_bytes, stream.read, path)) if most_bytes else stream
        lines = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
        for number, line in enumerate(iter(partial(lines.readline, LONGEST_LINE + 1), ""), 1):
            if "\0" in line:
                raise SenoneError(_HOLDS_NUL, path, number)
            if len(line) > LONGEST_LINE:
                raise SenoneError(f"the line is longer than the limit of {LONGEST_LINE:,} characters", path, number)
            if not line.isascii() and (stray := _UNDECODED.search(line)):
                on_fault(_not_utf8(stray, path, number))
            elif stripped := line.strip().lstrip("\ufeff"):
                yield number, stripped


def read_small(path: StrPath, most_bytes: int) -> bytes:
    """With no file object, as a corpus may have a million such files."""
    if os.fspath(path).endswith((".gz", ".xz")):
        with open_input(Path(path)) as stream:
            return _within(most_bytes, stream.read, path)
    try:
        descriptor = os.open(path, READ_ONLY)
        try:
            return _within(most_bytes, partial(os.read, descriptor), path)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SenoneError(str(error.strerror).lower(), path) from None


def read_text(path: StrPath, most_bytes: int) -> str:
    text = read_small(path, most_bytes).decode(errors="surrogateescape").removeprefix("\ufeff")
    if "\0" in text:
        raise SenoneError(_HOLDS_NUL, path)
    if not text.isascii() and (stray := _UNDECODED.search(text)):
        raise _not_utf8(stray, path, text.count("\n", 0, stray.start()) + 1)
    return text


def _within(most_bytes: int, read: Callable[[int], bytes], path: StrPath) -> bytes:
    parts, size = [], 0
    while part := read(size + _FIRST_READ):
        parts.append(part)
        size += len(part)
        if size > most_bytes or (size >= _FIRST_READ and os.path.getsize(path) > most_bytes):  # noqa: PTH202
            raise SenoneError(f"is larger than the limit of {most_bytes // MEGABYTE} MB for this kind of file", path)
    return b"".join(parts)


def _not_utf8(stray: re.Match[str], path: StrPath, number: int) -> SenoneError:
    near = stray.string[max(0, stray.start() - 20) : stray.end() + 20].strip().encode(errors="surrogateescape")
    return SenoneError(f"is not UTF-8 text (near {near!r}): save it as UTF-8", path, number)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with open_output(path) as stream:
        stream.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)


def split_words(text: str) -> list[str]:
    """The words of `text`, each in the one spelling that lexicons, LMs and transcripts are compared in."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)).split()


def as_key(name: str) -> str:
    """An id in the one spelling that all tables of a corpus are compared in."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def keyed_lines(path: Path, on_fault: OnFault = stop, same_twice: bool = False) -> Iterator[tuple[int, str, str]]:
    """The number, key and rest of each line of `key rest-of-line`.

    A repeated key is a fault, unless `same_twice` allows it for a line that is repeated whole.
    """
    firsts: dict[str, int] = {}
    rests: dict[str, str] = {}
    for number, line in read_lines(path, on_fault=on_fault):
        fields = line.split(None, 1)
        key, rest = as_key(fields[0]), fields[1] if len(fields) > 1 else ""
        is_same = same_twice and rests.setdefault(key, rest) == rest
        if (first := firsts.setdefault(key, number)) == number:
            yield number, key, rest
        elif not is_same:
            on_fault(SenoneError(f"{key[:100]!r} is also on line {first}: ids must be unique", path, number))


def read_keyed(path: Path, same_twice: bool = False) -> dict[str, tuple[int, str]]:
    """Those lines as key -> (line number, rest)."""
    return {key: (number, rest) for number, key, rest in keyed_lines(path, same_twice=same_twice)}


def read_integers(path: Path) -> list[list[int]]:
    """Lines of whole numbers, parted by spaces or colons."""
    rows = []
    for number, line in read_lines(path):
        try:
            rows.append([int(field) for field in line.replace(":", " ").split()])
        except ValueError:
            raise SenoneError(f"expected whole numbers, found {line[:40]!r}", path, number) from None
    return rows


def read_integer(path: Path) -> int:
    """A file that holds one count, such as `num_jobs`."""
    numbers = [number for row in read_integers(path) for number in row]
    if len(numbers) != 1 or numbers[0] < 1:
        raise SenoneError("must hold one whole number above 0", path)
    return numbers[0]
