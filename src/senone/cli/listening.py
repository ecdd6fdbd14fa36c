"""`senone transcribe -`: audio from a pipe, and each result as soon as it is known."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from senone.corpus.corpus import Recording, Utterance
from senone.errors import SenoneError
from senone.io.audio import AudioSource
from senone.recognize.formats import check_times, printed
from senone.recognize.stream import Segment, Stream
from senone.recognize.subtitles import cue_lines, cues

_RECORDING = Recording("stdin", AudioSource.file(Path("-")))
_READ_BYTES = 1 << 16


def listen(stream: Stream, format: str, confidence: bool) -> None:
    """At a terminal, the words of the utterance that is going on are shown too."""
    if sys.stdin.isatty():
        raise SenoneError("`-` reads audio from a pipe, as in `arecord -f S16_LE -r 16000 | senone transcribe -`")
    segments = (segment for segment in _segments(stream) if segment.words)
    if format in ("srt", "vtt"):
        found = (cue for segment in segments for cue in cues(check_times(segment).words))
        texts = (f"{line}\n" for line in cue_lines(found, format == "vtt"))
    else:
        texts = (_text(number, segment, format, confidence) for number, segment in enumerate(segments, 1))
    for text in texts:
        print(text, end="", flush=True)
    if not stream.seconds:
        raise SenoneError("no audio came on the standard input")


def _text(number: int, segment: Segment, format: str, confidence: bool) -> str:
    if not confidence:
        segment = replace(segment, words=tuple(replace(word, confidence=None) for word in segment.words))
    utterance = Utterance(f"{_RECORDING.id}-{number:05}", _RECORDING.id, _RECORDING, start=segment.start)
    return "".join(printed(format, [(utterance, segment.shifted(-segment.start))]))


def _segments(stream: Stream) -> Iterator[Segment]:
    for block in _blocks():
        if ended := stream.push(block):
            _show("")
        yield from ended
        _show(stream.partial_text())
    _show("")
    yield from stream.finish()


def _show(text: str) -> None:
    if sys.stdout.isatty() and sys.stderr.isatty():
        room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        print(f"\r\x1b[K{text[-room:]}", end="", file=sys.stderr, flush=True)


def _blocks() -> Iterator[bytes]:
    """Ctrl-C ends the audio. It takes effect between blocks, so that the last words can still be printed."""
    interrupts: list[int] = []
    with suppress(KeyboardInterrupt):
        while not interrupts and (block := sys.stdin.buffer.read1(_READ_BYTES)):  # type: ignore[union-attr]
            usual = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
            try:
                yield block
            finally:
                signal.signal(signal.SIGINT, usual)
