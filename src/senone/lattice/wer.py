"""Word and character error rates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import kaldialign
import numpy as np

_RESAMPLES = 5000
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
        return 100 * self.total / self.length if self.length else float("inf") if self.total else 0.0

    def line(self, name: str = "WER") -> str:
        """As Kaldi's `compute-wer` prints it."""
        kinds = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%{name} {self.rate:.2f} [ {self.total} / {self.length}, {kinds} ]"

    def sentence_line(self) -> str:
        rate = 100 * self.wrong_sentences / max(self.sentences, 1)
        return f"%SER {rate:.2f} [ {self.wrong_sentences} / {self.sentences} ]"


def confusions(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """What happened at each place of their alignment, with the two words. `***` is a gap."""
    for said, heard in kaldialign.align(reference, hypothesis, _GAP):
        kind = (
            "insertion"
            if said == _GAP
            else "deletion"
            if heard == _GAP
            else "correct"
            if said == heard
            else "substitution"
        )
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
