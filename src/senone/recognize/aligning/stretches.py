"""Alignments in stretches of a handy length."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import TypeVar

from senone.recognize.results import Mismatch, Transcript, Word

Timed = TypeVar("Timed", bound=Word | Mismatch)


def in_order(transcript: Transcript) -> list[Word | Mismatch]:
    """The words that were said, and the mismatches between them."""
    items: list[Word | Mismatch] = [*(word for word in transcript.words if not word.mark), *transcript.mismatches]
    return sorted(items, key=lambda item: (item.start, item.end))


def stretches(items: Sequence[Timed], longest: float) -> Iterator[Sequence[Timed]]:
    """Runs that last at most `longest`, unless one item does, cut at the longest pauses."""
    first, ends = 0, [item.end for item in items]
    while first < len(items):
        last = max(first + 1, bisect_right(ends, items[first].start + longest))
        if last < len(items):
            last = max(range(last, first + (last - first) // 3, -1), key=lambda n: items[n].start - ends[n - 1])
        yield items[first:last]
        first = last
