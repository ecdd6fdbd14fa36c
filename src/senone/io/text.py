"""Text files as people save them, and words as people type them."""

import io
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import open_input, open_output

# Curly apostrophes and typographic hyphens become plain ones; soft hyphens and zero-width marks go.
_TYPOGRAPHY = str.maketrans("\u2019\u2018\u2010\u2011", "''--", "\u00ad\u200b\u2060\ufeff")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, stripped, with its number."""
    with open_input(path) as stream:
        try:
            for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig"), 1):
                if "\0" in line:
                    raise SenoneError("is not UTF-8 text (it holds NUL bytes): save it as UTF-8", path, number)
                if stripped := line.strip().lstrip("\ufeff"):
                    yield number, stripped
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            raise SenoneError(f"is not UTF-8 text (near {near!r}): save it as UTF-8", path) from None


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with open_output(path) as stream:
        stream.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)


def split_words(text: str) -> list[str]:
    """The words of `text`, each in the one spelling that lexicons, LMs and transcripts are compared in."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)).split()


def read_keyed(path: Path, same_twice: bool = False) -> dict[str, tuple[int, str]]:
    """A file of `key rest-of-line`, as key -> (line number, rest).

    A repeated key is an error, unless `same_twice` allows it for a line that is repeated whole.
    """
    entries: dict[str, tuple[int, str]] = {}
    for number, line in read_lines(path):
        key, *rest = line.split(None, 1)
        key = unicodedata.normalize("NFC", key)
        if key in entries and not (same_twice and entries[key][1] == "".join(rest)):
            raise SenoneError(f"{key!r} is also on line {entries[key][0]}: ids must be unique", path, number)
        entries[key] = number, "".join(rest)
    return entries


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
