"""What transcription and alignment return. Times are in seconds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from senone.lattice.lattice import Lattice

DIGITS = 6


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
    confidence: float | None = None
    """The probability that the word is right, where that was asked for."""


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    probability: float


@dataclass(frozen=True, slots=True)
class Transcript:
    """Words in order. The gaps between them are silence."""

    words: tuple[Word, ...]
    duration: float
    alternatives: tuple[Alternative, ...] = ()
    """The likeliest sentences, the best first, where those were asked for."""

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def phones(self) -> tuple[Phone, ...]:
        return tuple(phone for word in self.words for phone in word.phones)

    def shifted(self, seconds: float) -> "Transcript":
        """With times counted from `seconds` before the audio's start."""

        def later(time: float) -> float:
            return round(time + seconds, DIGITS)

        def move(word: Word) -> Word:
            phones = tuple(Phone(phone.text, later(phone.start), later(phone.end)) for phone in word.phones)
            return Word(word.text, later(word.start), later(word.end), phones, word.confidence)

        return replace(self, words=tuple(map(move, self.words))) if seconds else self


class Part(NamedTuple):
    """What was found in some audio: in all of it or, if it is long, from one endpoint to the next."""

    start: float
    transcript: Transcript
    lattice: Lattice | None = None
