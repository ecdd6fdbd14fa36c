"""Results as lines of text. Times count from the start of the recording."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

from senone.corpus.corpus import Recording, Utterance
from senone.errors import SenoneError
from senone.lattice.folders import part_key
from senone.recognize.results import Phone, Transcript, Word


def check_times(transcript: Transcript) -> Transcript:
    if any(math.isnan(word.start) for word in transcript.words):
        raise SenoneError("word times need phones/word_boundary.int or phones/align_lexicon.int beside words.txt")
    return transcript


def in_recording(utterance: Utterance, transcript: Transcript) -> Transcript:
    return check_times(transcript).shifted(utterance.start)


def ctm_lines(utterance: Utterance, items: Sequence[Word | Phone]) -> list[str]:
    return ctm_rows(f"{utterance.recording.id} {(utterance.recording.source.channel or 0) + 1}", items)


def ctm_rows(place: str, items: Sequence[Word | Phone]) -> list[str]:
    lines = [f"{place} {item.start:.3f} {item.end - item.start:.3f} {item.text.replace(' ', '_')}" for item in items]
    confidences = (getattr(item, "confidence", None) for item in items)
    return [line if sure is None else f"{line} {sure:.3f}" for line, sure in zip(lines, confidences, strict=True)]


def as_json(utterance: Utterance, transcript: Transcript) -> dict[str, Any]:
    """`transcript` has the recording's times already."""
    others = [{"text": other.text, "probability": other.probability} for other in transcript.alternatives]
    return {
        "id": utterance.id,
        "recording": utterance.recording.id,
        "start": utterance.start,
        "end": round(utterance.start + transcript.duration, 6),
        "text": transcript.text,
        "words": [
            {key: value for key, value in asdict(word).items() if value is not None} for word in transcript.words
        ],
    } | ({"alternatives": others} if others else {})


def printed(format: str, results: Iterable[tuple[Utterance, Transcript]]) -> Iterator[str]:
    """Output as it becomes known. As `text`, the parts of one utterance make one line, unless each has alternatives."""
    for name, parts in groupby(results, lambda result: result[0].id):
        line = name
        for number, (utterance, transcript) in enumerate(parts):
            if format == "json":
                yield json.dumps(as_json(utterance, in_recording(utterance, transcript)), ensure_ascii=False) + "\n"
            elif format == "ctm":
                yield "".join(f"{row}\n" for row in ctm_lines(utterance, in_recording(utterance, transcript).words))
            elif transcript.alternatives:
                for rank, other in enumerate(transcript.alternatives, 1):
                    yield f"{part_key(name, number)}-{rank} {other.text}".rstrip() + "\n"
            else:
                yield f"{line} {transcript.text}".rstrip()
                line = ""
        yield "" if line else "\n"


def output_path(folder: Path, recording: Recording, suffix: str) -> Path:
    """In a tree that mirrors the corpus's. An id from wav.scp can hold anything, and must not lead out of `folder`."""
    name = recording.stem or "".join(quote(c, "") if c in "%/\\" else c for c in recording.id)
    return folder / recording.folder / (name + suffix)
