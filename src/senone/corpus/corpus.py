"""A corpus in memory, whichever form it has on disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import PurePath

from senone.io.audio import Audio, AudioSource
from senone.runtime.progress import log

_MOST_LISTED = 20


@dataclass(frozen=True, slots=True)
class Recording:
    id: str
    source: AudioSource
    folder: PurePath = field(default=PurePath())
    """Its place below the corpus's root, which outputs mirror."""
    stem: str | None = None
    """Its file's stem, where it was found in a folder."""


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    speaker: str
    recording: Recording
    text: str | None = None
    start: float = 0.0
    end: float | None = None

    def audio(self) -> Audio:
        return self.recording.source.read(self.start, self.end)


@dataclass
class Corpus:
    utterances: list[Utterance]
    """In order of id."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each id that could not be used was left out."""

    def __post_init__(self) -> None:
        self.utterances.sort(key=attrgetter("id"))

    def transcribed(self) -> "Corpus":
        """The part that has transcripts."""
        lacking = {u.id: "has no transcript" for u in self.utterances if u.text is None}
        return Corpus([u for u in self.utterances if u.text is not None], self.skipped | lacking)


def by_speaker(utterances: Iterable[Utterance]) -> dict[str, list[Utterance]]:
    speakers: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        speakers.setdefault(utterance.speaker, []).append(utterance)
    return speakers


def report_skipped(skipped: dict[str, str], full_list: PurePath | None = None) -> None:
    """Warn of each skipped utterance, or of the first few where a file has them all."""
    shown = list(skipped.items())[: _MOST_LISTED if full_list else None]
    for name, reason in shown:
        log.warning("skipped %s: %s", name, reason)
    if len(shown) < len(skipped):
        log.warning("skipped %d more: see %s", len(skipped) - len(shown), full_list)
