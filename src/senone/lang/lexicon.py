"""Pronunciation lexicons: CMUdict's, Kaldi's `lexicon.txt` and `lexiconp.txt`, and MFA's."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from senone.errors import OnFault, SenoneError, stop
from senone.io.text import MEGABYTE, read_lines, split_words
from senone.lang.symbols import EPSILON, SENTENCE_END, SENTENCE_START, is_disambiguation

LARGEST_LEXICON, LONGEST_ENTRY = 256 * MEGABYTE, 1000

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"\d+(\.\d*)?([eE][-+]?\d+)?|\.\d+")
_NOT_A_PHONE = re.compile(r"\d+[.,]\d+|/[^/]+/?")
_COMMENT_STARTS = (";;", "##", "# ")


class Pauses(NamedTuple):
    after: float
    """The probability of a pause after the word."""
    if_paused: float = 1.0
    if_not_paused: float = 1.0
    """Factors on the word's probability, by whether a pause came before it."""


class Pronunciation(NamedTuple):
    word: str
    phones: tuple[str, ...]
    probability: float = 1.0
    pauses: Pauses | None = None


def usual_pauses(entries: Iterable[Pronunciation]) -> Pauses:
    """For a word that was never heard."""
    return Pauses(median([entry.pauses.after for entry in entries if entry.pauses] or [0.5]))


def without_variant(written: str) -> str:
    """`word(2)` is CMUdict's second pronunciation of `word`."""
    return _VARIANT.sub("", written)


def read_lexicon(path: Path, on_fault: OnFault = stop) -> list[Pronunciation]:
    """Each distinct pronunciation, in the file's order. Entries for `<s>` and `</s>` are left out."""
    rows = []
    for number, line in read_lines(path, LARGEST_LEXICON, on_fault):
        fields = list(map(sys.intern, split_words(line)))
        if spaced := _word_with_spaces(line):
            on_fault(SenoneError(f"a word can't hold a space: write {'_'.join(spaced)}", path, number))
        elif fields and fields != ["#"] and not line.startswith(_COMMENT_STARTS):
            rows.append((number, fields[: fields.index("#", 1)] if "#" in fields[1:] else fields))
    if not rows:
        raise SenoneError("holds no pronunciations", path)
    # Digits can be phones too (in SAMPA), so a bare `1` is a probability only if every line has a number there.
    on_every_line = next((n for n in (4, 1) if all(_has_numbers(fields, n) for _, fields in rows)), 0)
    if any(len(fields) > 2 and _NUMBER.fullmatch(fields[1]) and not fields[1].isdigit() for _, fields in rows):
        rows = [(n, [f[0], "1.0", *f[2:]] if f[1:2] == ["1"] and len(f) > 2 else f) for n, f in rows]
    if len(rows) > 20 and sum("," in fields[0][1:-1] or ";" in fields[0][1:-1] for _, fields in rows) > len(rows) / 2:
        raise SenoneError(
            "seems to part words from phones by commas or semicolons: use spaces or tabs", path, rows[0][0]
        )

    entries: dict[tuple[str, tuple[str, ...]], Pronunciation] = {}
    for number, (written, *fields) in rows:
        word = without_variant(written)
        count = _count_numbers(fields, on_every_line)
        phones, probability = tuple(fields[count:]), float(fields[0]) if count else 1.0
        if fault := _fault(word, phones, probability):
            on_fault(SenoneError(fault, path, number))
        elif word not in (SENTENCE_START, SENTENCE_END):
            pauses = Pauses(*map(float, fields[1:4])) if count == 4 else None
            entries.setdefault((word, phones), Pronunciation(word, phones, probability, pauses))
    return list(entries.values())


def _word_with_spaces(line: str) -> list[str]:
    """The parts of a word such as `new york`, which only a tab after it gives away. Empty for any other line."""
    if "\t" not in line or "#" in line or line.startswith(";;"):
        return []
    parts, phones = (side.split() for side in line.split("\t", 1))
    return parts if len(parts) > 1 and len(phones) > 1 and not _NUMBER.fullmatch(parts[1]) else []


def _has_numbers(fields: list[str], count: int) -> bool:
    """Whether so many lie between the word and its phones."""
    return len(fields) > count + 1 and all(map(_NUMBER.fullmatch, fields[1 : count + 1]))


def _fault(word: str, phones: tuple[str, ...], probability: float) -> str | None:
    if len(word) > LONGEST_ENTRY or len(phones) > LONGEST_ENTRY:
        return f"a word may have at most {LONGEST_ENTRY} letters, and as many phones"
    if word == EPSILON or is_disambiguation(word):
        return f"{word} is a reserved symbol and can't be a word"
    if not phones:
        return f"{word} has no phones: expected a word, then phones parted by spaces"
    if not 0 < probability <= 1:
        return f"the probability of {word} must be above 0 and at most 1"
    if odd := next(filter(_NOT_A_PHONE.fullmatch, phones), None):
        return f"{odd} is no phone: expected a word, maybe a probability such as 0.5, then phones parted by spaces"
    if any(phone == EPSILON or is_disambiguation(phone) for phone in phones):
        return f"{word} has a reserved symbol among its phones"
    return None


def _count_numbers(fields: list[str], on_every_line: int) -> int:
    """How many fields come before the phones: none, a probability, or that and MFA's three silence figures."""
    if not fields or not _NUMBER.fullmatch(fields[0]):
        return 0
    if len(fields) >= 4 and all(map(_NUMBER.fullmatch, fields[:4])) and not "".join(fields[1:4]).isdigit():
        return 4
    return on_every_line or int(not fields[0].isdigit())
