"""Transcripts as SubRip and WebVTT subtitles."""

import html
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from senone.corpus.corpus import Recording, Utterance
from senone.recognize.formats import in_recording
from senone.recognize.results import Transcript, Word

_LINE_LETTERS, _LONGEST_SECONDS, _LONGEST_PAUSE = 42, 7.0, 1.0


class Cue(NamedTuple):
    start: float
    end: float
    text: str


def _lines(words: Sequence[Word]) -> list[str]:
    """One line if it fits, or else the two that are most alike in length."""
    texts = [word.text for word in words]
    if len(whole := " ".join(texts)) <= _LINE_LETTERS or len(texts) == 1:
        return [whole]
    halves = ([" ".join(texts[:cut]), " ".join(texts[cut:])] for cut in range(1, len(texts)))
    return min(halves, key=lambda lines: max(map(len, lines)))


def cues(words: Sequence[Word]) -> Iterator[Cue]:
    """What is too long for one cue is cut at its longest pause, or failing that near its middle."""
    waiting = [words] if words else []
    while waiting:
        words = waiting.pop()
        pauses = [later.start - earlier.end for earlier, later in pairwise(words)]
        brief = words[-1].end - words[0].start <= _LONGEST_SECONDS and max(pauses, default=0) <= _LONGEST_PAUSE
        if not pauses or (brief and max(map(len, _lines(words))) <= _LINE_LETTERS):
            yield Cue(words[0].start, words[-1].end, "\n".join(_lines(words)))
        else:
            cut = 1 + max(range(len(pauses)), key=lambda i: pauses[i] - 0.2 * abs((i + 1) / len(words) - 0.5))
            waiting += [words[cut:], words[:cut]]


def _stamp(seconds: float, mark: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"


def cue_lines(in_order: Iterable[Cue], is_vtt: bool) -> Iterator[str]:
    mark = "." if is_vtt else ","
    if is_vtt:
        yield from ("WEBVTT", "")
    for number, (start, end, text) in enumerate(in_order, 1):
        # SubRip has no escapes, and players take `<unk>` for a tag, so it gets brackets that look the same.
        shown = html.escape(text, quote=False) if is_vtt else text.replace("<", "\u2039").replace(">", "\u203a")
        yield from (str(number), f"{_stamp(start, mark)} --> {_stamp(max(end, start + 0.001), mark)}", shown, "")


class Subtitles:
    """Collects the cues of recordings, whose utterances may come in any order."""

    def __init__(self, format: str):
        self._is_vtt, self._cues = format == "vtt", defaultdict[str, list[Cue]](list)

    def add(self, utterance: Utterance, transcript: Transcript) -> None:
        self._cues[utterance.recording.id] += cues(in_recording(utterance, transcript).words)

    def __contains__(self, recording: Recording) -> bool:
        return recording.id in self._cues

    def lines(self, recording: Recording) -> Iterator[str]:
        return cue_lines(sorted(self._cues[recording.id]), self._is_vtt)
