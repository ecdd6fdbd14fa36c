"""Praat's TextGrid files, reduced to tiers of labelled intervals."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import replacing
from senone.io.text import MEGABYTE, read_small

Interval = tuple[float, float, str]

LARGEST_TEXTGRID = 256 * MEGABYTE
_LATEST = 1e12

# Praat itself reads only the strings and the free-standing numbers, which makes its long and short formats one.
# (praatio's reader goes by the layout: it drops a last interval with no newline, and trips over some labels.)
_VALUE = re.compile(r'"((?:[^"]++|"")*+)"|![^\n]*|(?<![^\s=])([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)(?!\S)')


def _values(text: str) -> Iterator[str | float]:
    for match in _VALUE.finditer(text):
        if match.lastindex:
            yield match[1].replace('""', '"') if match.lastindex == 1 else float(match[2])


def read_textgrid(path: Path) -> dict[str, list[Interval]]:
    """The labelled intervals of each interval tier."""
    content = read_small(path, LARGEST_TEXTGRID)
    try:
        values = _values(content.decode("utf-16" if content[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8"))
    except UnicodeError:
        raise SenoneError("is neither UTF-8 nor UTF-16 text: save it as one of them", path) from None

    def take(*kinds: type) -> list:
        found = [next(values, None) for _ in kinds]
        if not all(map(isinstance, found, kinds)) or any(isinstance(v, float) and abs(v) > _LATEST for v in found):
            raise SenoneError("is truncated, or is not a TextGrid in Praat's long or short text format", path)
        return found

    tiers: dict[str, list[Interval]] = {}
    for _ in range(int(take(str, str, float, float, float)[-1])):
        kind, name, _, _, count = take(str, str, float, float, float)
        shape = (float, float, str) if kind == "IntervalTier" else (float, str)
        entries = [take(*shape) for _ in range(int(count))]
        if kind == "IntervalTier":
            name = f"{name} {len(tiers) + 1}" if name in tiers else name
            tiers[name] = [(start, end, label.strip()) for start, end, label in entries if label.strip()]
    return tiers


def write_textgrid(path: Path, tiers: Mapping[str, Sequence[Interval]], duration: float) -> None:
    from praatio import textgrid

    grid = textgrid.Textgrid(0, duration)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, list(intervals), 0, duration))
    with replacing(path) as temporary:
        grid.save(str(temporary), "long_textgrid", includeBlankSpaces=True, reportingMode="error")
