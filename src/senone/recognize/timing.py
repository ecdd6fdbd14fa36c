"""From paths and lattices to words and phones with times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from senone.hmm.alignment import split_phones
from senone.hmm.transitions import TransitionModel
from senone.lang.symbols import SymbolTable
from senone.lattice.lattice import Lattice, Weights
from senone.lattice.mbr import consensus
from senone.lattice.paths import Path, best_path
from senone.lattice.recutting import by_words
from senone.lattice.wer import confusions
from senone.lattice.word_times import WordBoundaries
from senone.recognize.results import DIGITS, Phone, Transcript, Word

_STEPS = 10.0**DIGITS  # in a second: `round` with digits is several times slower


@dataclass(frozen=True)
class Timer:
    words: SymbolTable
    boundaries: WordBoundaries
    model: TransitionModel
    frame_seconds: float

    def of_path(self, path: Path, duration: float) -> Transcript:
        """Times are NaN if the boundaries can't tell."""
        labels, spans = path.words.tolist(), split_phones(path.alignment, self.model)
        phones, times = spans.phones.tolist(), self._seconds(spans.bounds.tolist(), duration)
        ranges = self.boundaries.spans(phones, labels)
        if ranges is None:
            return Transcript(tuple(Word(self.words[label], math.nan, math.nan, ()) for label in labels), duration)
        words = []
        for label, span in zip(labels, ranges, strict=True):
            said = tuple(Phone(self.boundaries.name(phones[i]), times[i], times[i + 1]) for i in span)
            words.append(Word(self.words[label], times[span.start], times[span.stop], said))
        return Transcript(tuple(words), duration)

    def with_confidences(self, lattice: Lattice, weights: Weights, duration: float, mbr: bool) -> Transcript:
        """The best path's words or, with `mbr`, those with the fewest expected errors."""
        aligned = bool(mbr and self.boundaries.positions)
        lattice = by_words(lattice, self.model, self.boundaries.positions) if aligned else lattice
        found = consensus(lattice, weights, improve=mbr)
        if aligned:
            words = self._on_arcs(lattice, found.words, found.arcs, duration)
        else:
            timed = self.of_path(best_path(lattice, weights), duration).words
            words = _in_place_of(timed, [self.words[word] for word in found.words.tolist()])
        confidences = found.confidences.round(DIGITS).tolist()
        sure = (Word(w.text, w.start, w.end, w.phones, c) for w, c in zip(words, confidences, strict=True))
        return Transcript(tuple(sure), duration)

    def _on_arcs(self, lattice: Lattice, labels: np.ndarray, arcs: np.ndarray, duration: float) -> list[Word]:
        """The arcs may be on different paths, so a word starts no sooner than the one before it ends."""
        words, times, earliest = [], lattice.times().tolist(), 0
        for label, (source, *_, begin, end) in zip(labels.tolist(), lattice.arcs.take(arcs).tolist(), strict=True):
            spans = split_phones(lattice.transitions[begin:end], self.model)
            frames = [max(times[source] + bound, earliest) for bound in spans.bounds.tolist()]
            seconds, earliest = self._seconds(frames, duration), frames[-1]
            said = map(Phone, map(self.boundaries.name, spans.phones.tolist()), seconds, seconds[1:])
            words.append(Word(self.words[label], seconds[0], seconds[-1], tuple(said)))
        return words

    def _seconds(self, frames: list[int], duration: float) -> list[float]:
        return [round(min(frame * self.frame_seconds, duration) * _STEPS) / _STEPS for frame in frames]


def _in_place_of(timed: Sequence[Word], texts: list[str]) -> list[Word]:
    """`texts` with the times of the words that they match or replace. An inserted one takes no time."""
    words, places, now = list[Word](), iter(timed), timed[0].start if timed else 0.0
    for kind, _, text in confusions([word.text for word in timed], texts):
        word = Word(text, now, now, ()) if kind == "insertion" else next(places)
        words += [] if kind == "deletion" else [word if kind == "correct" else Word(text, word.start, word.end, ())]
        now = word.end
    return words
