"""Word and character error rates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import kaldialign
import numpy as np

from senone.errors import SenoneError

LONGEST = 250_000
"""Words or characters of one utterance. The time grows with its square."""

_RESAMPLES, _MOST_CELLS = 5000, 1 << 22
_GAP = " "  # no word holds a space


@dataclass(frozen=True)
class Errors:
    """Counts that add up over utterances."""

    length: int = 0
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0
    sentences: int = 0
    wrong_sentences: int = 0

    @classmethod
    def between(cls, reference: Sequence[str], hypothesis: Sequence[str]) -> "Errors":
        if not reference:
            return cls(0, len(hypothesis), 0, 0, 1, bool(hypothesis))
        if (length := max(len(reference), len(hypothesis))) > LONGEST:
            raise SenoneError(f"an utterance has {length:,} words or characters; the limit for scoring is {LONGEST:,}")
        counts = kaldialign.edit_distance(reference, hypothesis)
        return cls(len(reference), counts["ins"], counts["del"], counts["sub"], 1, counts["total"] > 0)

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def total(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def rate(self) -> float:
        """In percent."""
        if not self.length:
            return float("inf") if self.total else 0.0
        return 100 * self.total / self.length

    def line(self, name: str = "WER") -> str:
        """As Kaldi's `compute-wer` prints it."""
        kinds = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%{name} {self.rate:.2f} [ {self.total} / {self.length}, {kinds} ]"

    def sentence_line(self) -> str:
        rate = 100 * self.wrong_sentences / max(self.sentences, 1)
        return f"%SER {rate:.2f} [ {self.wrong_sentences} / {self.sentences} ]"


def _aligned(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Long texts are cut where a best alignment crosses the middle, so that memory stays linear (Hirschberg, 1975)."""
    if len(reference) * len(hypothesis) <= _MOST_CELLS or len(reference) < 2:
        return kaldialign.align(reference, hypothesis, _GAP)
    numbers: dict[str, int] = {}
    said, heard = (np.array([numbers.setdefault(w, len(numbers)) for w in words]) for words in (reference, hypothesis))
    half = len(said) // 2
    cut = int((_distances(said[:half], heard) + _distances(said[half:][::-1], heard[::-1])[::-1]).argmin())
    return _aligned(reference[:half], hypothesis[:cut]) + _aligned(reference[half:], hypothesis[cut:])


def _distances(said: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """From `said` to each beginning of `heard`."""
    row = np.zeros(len(heard) + 1, np.int32)  # less each one's length, which makes insertions free
    for word in said:
        row[1:], row[0] = np.minimum(row[1:] + 1, row[:-1] - (heard == word)), row[0] + 1
        np.minimum.accumulate(row, out=row)
    return row + np.arange(len(row))


def confusions(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """What happened at each place of their alignment, with the two words. `***` is a gap."""
    for said, heard in _aligned(reference, hypothesis):
        if said == _GAP:
            kind = "insertion"
        elif heard == _GAP:
            kind = "deletion"
        else:
            kind = "correct" if said == heard else "substitution"
        yield kind, said.strip() or "***", heard.strip() or "***"


def aligned_rows(reference: Sequence[str], hypothesis: Sequence[str]) -> dict[str, str]:
    """The two in columns, over a row that marks each I, D, S or C(orrect)."""
    columns = []
    for kind, said, heard in confusions(reference, hypothesis):
        cells = [said, heard, kind[0].upper()]
        columns.append([cell.ljust(max(map(len, cells))) for cell in cells])
    return {
        name: "  ".join(column[row] for column in columns).rstrip() for row, name in enumerate(("ref", "hyp", "op"))
    }


def bootstrap_interval(utterances: Sequence[Errors]) -> tuple[float, float]:
    """Where the rate lies in 95% of test sets drawn from `utterances` with replacement (Bisani and Ney, 2004)."""
    kinds, counts = np.unique([(errors.total, errors.length) for errors in utterances], axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(utterances), counts / len(utterances), _RESAMPLES)
    wrong, said = (draws @ kinds).T
    low, high = np.percentile(100 * wrong / said.clip(1), [2.5, 97.5])
    return float(low), float(high)
