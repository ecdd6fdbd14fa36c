"""One HTML page on which to check a run. It plays the corpus's own files, and needs no network."""

import base64
import heapq
import io
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import soundfile

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError
from senone.io.audio import FULL_SCALE
from senone.io.files import write_bytes
from senone.recognize.aligner import Aligned
from senone.recognize.aligning.matching import LEVELS_PER_SECOND
from senone.recognize.aligning.stretches import in_order, stretches
from senone.recognize.alignment_files import label
from senone.recognize.results import Mismatch, Transcript, Word

MOST_ROWS = 5000

_ROW_SECONDS, _MARGIN = 20, 0.4
_MOST_LEVELS, _MOST_LETTERS = 3000, 600
_PLAYABLE = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus")
_COPIED_SECONDS, _COPIED_ROW_SECONDS, _COPIED_RATE = 600, 60, 16000
_FAILED, _WORDS_PER_SECOND = -1, 3


class CheckingPage:
    """Each row is an utterance, or a stretch of a long one. Only the worst `MOST_ROWS` are kept."""

    def __init__(self, path: Path):
        self._path, self.counts = path, Counter[str]()
        self._rows: list[tuple[float, int, Utterance, float, float, str]] = []

    def add(self, aligned: Aligned) -> None:
        utterance, transcript = aligned[:2]
        if not isinstance(transcript, Transcript):
            self.counts["failed"] += 1
            details: dict[str, Any] = {"reason": str(transcript), "text": (utterance.text or "")[:_MOST_LETTERS]}
            end = utterance.end or utterance.start + _COPIED_ROW_SECONDS
            self._keep(_FAILED, utterance, utterance.start, end, details)
            return
        self.counts.update(aligned=1, words=len(transcript.words))
        self.counts.update(mismatch.kind for mismatch in transcript.mismatches)
        for items in stretches(in_order(transcript), _ROW_SECONDS):
            start, end = max(0, items[0].start - _MARGIN), min(transcript.duration, items[-1].end + _MARGIN)
            details = {
                "levels": _waveform(aligned.levels[int(start * LEVELS_PER_SECOND) : int(end * LEVELS_PER_SECOND) + 1]),
                "items": [_item(item, utterance.start) for item in items],
            }
            self._keep(_score(items), utterance, utterance.start + start, utterance.start + end, details)

    def _keep(self, score: float, utterance: Utterance, start: float, end: float, details: dict[str, Any]) -> None:
        self.counts["rows"] += 1
        row = {"id": utterance.id, "speaker": utterance.speaker, "score": round(score, 3), "start": round(start, 3)}
        entry = -score, -self.counts["rows"], utterance, start, end, _json(row | {"end": round(end, 3)} | details)
        (heapq.heappush if len(self._rows) < MOST_ROWS else heapq.heappushpop)(self._rows, entry)

    def write(self, skipped: dict[str, str]) -> None:
        """`skipped` are the reasons for those that never reached the aligner."""
        rows, sounds, copied = sorted(self._rows, reverse=True), list[tuple[str, float] | None](), 0.0
        for _, _, utterance, start, end, _ in rows:
            sounds.append(self._link(utterance))
            if sounds[-1] is None and copied < _COPIED_SECONDS:
                seconds = min(end - start, _COPIED_ROW_SECONDS)
                copied += seconds
                sounds[-1] = _copy(utterance, start, start + seconds)
        head = _json({"counts": self.counts, "skipped": list(skipped.items()), "sounds": sounds})
        data = f'{head[:-1]},"rows":[{",".join(row[-1] for row in rows)}]}}'
        template = Path(__file__).with_suffix(".html").read_text("utf-8")
        write_bytes(self._path, template.replace("{DATA}", data).encode())

    def _link(self, utterance: Utterance) -> tuple[str, float] | None:
        """An address that a browser can play, and the time in the recording at which its audio starts."""
        location = utterance.recording.source.location
        audio, folder = Path(location.source).resolve(), self._path.parent.resolve()
        if location.is_pipe or location.offset or audio.suffix.lower() not in _PLAYABLE:
            return None
        if audio.anchor != folder.anchor:
            return audio.as_uri(), 0
        return quote(os.fsencode(Path(os.path.relpath(audio, folder)).as_posix())), 0


def _score(items: Sequence[Word | Mismatch]) -> float:
    """Halfway between the mean confidence and the least, so that one bad word can't hide among many good ones."""
    sure = [(item.confidence or 0) if isinstance(item, Word) else 0 for item in items]
    words = sum(
        max(1, len(item.text.split()), _WORDS_PER_SECOND * (item.end - item.start))
        for item in items
        if isinstance(item, Mismatch)
    )
    return (min(sure) + sum(sure) / (words + sum(isinstance(item, Word) for item in items))) / 2


def _copy(utterance: Utterance, start: float, end: float) -> tuple[str, float] | None:
    with suppress(UtteranceError):
        samples, stream = utterance.recording.source.read(start, end).at(_COPIED_RATE), io.BytesIO()
        soundfile.write(stream, (samples / FULL_SCALE).clip(-1, 1), _COPIED_RATE, "ULAW", format="WAV")
        return f"data:audio/wav;base64,{base64.b64encode(stream.getvalue()).decode()}", start
    return None


def _item(item: Word | Mismatch, offset: float) -> list:
    """Its text, start and end; then a mismatch's kind, or a word's confidence, spoken form and phones."""
    times = round(offset + item.start, 3), round(offset + item.end, 3)
    if isinstance(item, Mismatch):
        seconds = item.end - item.start
        length = f" ({seconds:.0f} s of speech)" if seconds >= 2 else ""
        return [label(item) + length, *times, item.kind]
    phones = [(p.text, round(offset + p.start, 3), round(offset + p.end, 3)) for p in item.phones]
    return [item.text, *times, item.confidence, item.spoken, phones]


def _waveform(levels: np.ndarray) -> str:
    peaks = np.maximum.reduceat(levels, np.arange(0, len(levels), 1 + len(levels) // _MOST_LEVELS))
    return base64.b64encode((255 * peaks / max(1, peaks.max(initial=0))).astype(np.uint8).tobytes()).decode()


def _json(value: object) -> str:
    """With no `<`, so that no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
