"""A stream's results in Vosk's shapes, spaced as there too: some programs cut the text out by its position."""

import html
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from senone.recognize.cutting import as_one
from senone.recognize.formats import check_times
from senone.recognize.results import DIGITS, Alternative, Transcript, Word


def final_json(segments: Sequence[Transcript], words: bool, nbest: int) -> str:
    """One result for all of `segments`. An alternative's `confidence` is the log of its probability."""
    heard = _merged(segments, nbest)
    if words:
        check_times(heard)

    def result(sentence: Transcript | Alternative) -> dict[str, Any]:
        return _timed("result", sentence.words if words else ()) | {"text": sentence.text}

    if not nbest:
        return _dumped(result(heard))
    return _dumped({"alternatives": [{"confidence": _score(other)} | result(other) for other in heard.alternatives]})


def partial_json(text: str, words: Iterable[Word] = ()) -> str:
    return _dumped({"partial": text} | _timed("partial_result", words))


def nlsml(segments: Sequence[Transcript], nbest: int) -> str:
    """The XML that MRCP servers want."""
    heard, lines = _merged(segments, nbest), ['<?xml version="1.0"?>', '<result grammar="default">']
    for other in heard.alternatives if heard.words else ():
        text = html.escape(other.text, quote=False)
        lines += [f'<interpretation grammar="default" confidence="{_score(other)}">']
        lines += [f'<input mode="speech">{text}</input>', f"<instance>{text}</instance>", "</interpretation>"]
    if not heard.words:
        lines += ['<interpretation confidence="1.0">', "<instance/>", "<input><noinput/></input>", "</interpretation>"]
    return "\n".join([*lines, "</result>", ""])


def _merged(segments: Sequence[Transcript], nbest: int) -> Transcript:
    """A segment from before alternatives were asked for is its own only one."""
    listed = [
        Transcript(each.words, 0, each.alternatives or (Alternative(each.text, 1, each.words),))
        for each in segments or [Transcript((), 0)]
    ]
    return as_one(listed, 0, nbest)


def _score(alternative: Alternative) -> float:
    return round(math.log(max(alternative.probability, 10**-DIGITS)), DIGITS)


def _timed(key: str, words: Iterable[Word]) -> dict[str, Any]:
    listed = [
        ({} if word.confidence is None else {"conf": word.confidence})
        | {"end": word.end, "start": word.start, "word": word.text}
        for word in words
    ]
    return {key: listed} if listed else {}


def _dumped(result: dict[str, Any]) -> str:
    return json.dumps(result, ensure_ascii=False, indent=2, separators=(",", " : "))
