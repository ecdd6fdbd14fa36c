"""Results as lines of text. Times count from the start of the recording."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from senone.corpus.corpus import Utterance
from senone.errors import SenoneError
from senone.recognize.results import Phone, Transcript, Word


def in_recording(utterance: Utterance, transcript: Transcript) -> Transcript:
    if any(math.isnan(word.start) for word in transcript.words):
        raise SenoneError("word times need phones/word_boundary.int or phones/align_lexicon.int beside words.txt")
    return transcript.shifted(utterance.start)


def ctm_lines(utterance: Utterance, items: Iterable[Word | Phone]) -> list[str]:
    place = f"{utterance.recording.id} {(utterance.recording.source.channel or 0) + 1}"
    return [f"{place} {item.start:.3f} {item.end - item.start:.3f} {item.text}" for item in items]


def as_json(utterance: Utterance, transcript: Transcript) -> dict[str, Any]:
    """`transcript` has the recording's times already."""
    return {
        "id": utterance.id,
        "recording": utterance.recording.id,
        "start": utterance.start,
        "end": round(utterance.start + transcript.duration, 6),
        "text": transcript.text,
        "words": [asdict(word) for word in transcript.words],
    }


LINE_FORMATS: dict[str, Callable[[Utterance, Transcript], list[str]]] = {
    "text": lambda u, transcript: [f"{u.id} {transcript.text}".rstrip()],
    "ctm": lambda u, transcript: ctm_lines(u, in_recording(u, transcript).words),
    "json": lambda u, transcript: [json.dumps(as_json(u, in_recording(u, transcript)), ensure_ascii=False)],
}
