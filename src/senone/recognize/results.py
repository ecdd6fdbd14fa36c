"""What transcription and alignment return. Times are in seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from senone.hmm.alignment import split_phones
from senone.hmm.transitions import TransitionModel
from senone.lang.vocabulary import Token
from senone.lattice.word_times import WordBoundaries
from senone.search.search import Path

_DIGITS = 6


@dataclass(frozen=True, slots=True)
class Phone:
    text: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    end: float
    phones: tuple[Phone, ...]


@dataclass(frozen=True, slots=True)
class Transcript:
    """Words in order. The gaps between them are silence."""

    words: tuple[Word, ...]
    duration: float

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def phones(self) -> tuple[Phone, ...]:
        return tuple(phone for word in self.words for phone in word.phones)

    def shifted(self, seconds: float) -> "Transcript":
        """With times counted from `seconds` before the audio's start."""

        def later(time: float) -> float:
            return round(time + seconds, _DIGITS)

        def move(word: Word) -> Word:
            phones = tuple(Phone(phone.text, later(phone.start), later(phone.end)) for phone in word.phones)
            return Word(word.text, later(word.start), later(word.end), phones)

        return replace(self, words=tuple(map(move, self.words))) if seconds else self


def timed(
    path: Path,
    tokens: Sequence[Token],
    model: TransitionModel,
    boundaries: WordBoundaries,
    step: float,
    duration: float,
) -> Transcript:
    """`tokens`, whose words are those of `path`, with their times. Those are NaN if `boundaries` can't tell."""
    spans = split_phones(path.alignment, model)
    phones, times = spans.phones.tolist(), (spans.bounds * step).clip(max=duration).round(_DIGITS).tolist()
    ranges = boundaries.spans(phones, path.words.tolist())
    if ranges is None:
        return Transcript(tuple(Word(token.written, math.nan, math.nan, ()) for token in tokens), duration)
    words, used = [], 0
    for token in tokens:
        own, used = ranges[used : used + len(token.words)], used + len(token.words)
        said = tuple(Phone(boundaries.name(phones[i]), times[i], times[i + 1]) for span in own for i in span)
        words.append(Word(token.written, times[own[0].start], times[own[-1].stop], said))
    return Transcript(tuple(words), duration)
