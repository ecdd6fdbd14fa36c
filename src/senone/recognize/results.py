"""What transcription and alignment return. Times are in seconds."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from senone.lattice.lattice import Lattice

DIGITS = 6

Mark = Literal["skipped", "added", "changed", "repeated"]
"""What the speaker did, where that is not what the text says."""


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
    """The probability that the word is right: in every alignment, and in transcription where that was asked for."""
    offsets: tuple[int, int] | None = None
    """Of an aligned word: the characters of the text that it was written with."""
    spoken: str | None = None
    """Of an aligned word: the words that it was said as."""
    mark: Mark | None = None
    """Of a word of the text that was not said."""


@dataclass(frozen=True, slots=True)
class Mismatch:
    """A place where the speech and its text part. Speech that is skipped takes no time, and added speech no text."""

    kind: Mark
    start: float
    end: float
    text: str
    offsets: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    probability: float
    words: tuple[Word, ...] = ()


@dataclass(frozen=True, slots=True)
class Transcript:
    """Words in order. The gaps between them are silence, or else among the mismatches of an alignment."""

    words: tuple[Word, ...]
    duration: float
    alternatives: tuple[Alternative, ...] = ()
    """The likeliest sentences, the best first, where those were asked for."""
    mismatches: tuple[Mismatch, ...] = ()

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
            return replace(word, start=later(word.start), end=later(word.end), phones=phones)

        if not seconds:
            return self
        others = tuple(replace(other, words=tuple(map(move, other.words))) for other in self.alternatives)
        moved = (replace(item, start=later(item.start), end=later(item.end)) for item in self.mismatches)
        return replace(self, words=tuple(map(move, self.words)), alternatives=others, mismatches=tuple(moved))


class Part(NamedTuple):
    """What was found in some audio: in all of it or, if it is long, from one endpoint to the next."""

    start: float
    transcript: Transcript
    lattice: Lattice | None = None
