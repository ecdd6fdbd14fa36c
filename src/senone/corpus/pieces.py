"""Long recordings as pieces that can be read, and worked on, apart."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError

_PIECE_SECONDS, _LEEWAY_SECONDS = 100, 10
_STEPS_PER_SECOND, _QUIET_STEPS = 100, 40


def known_duration(utterance: Utterance) -> float:
    """0 where only running a command, or a failure to read, would tell."""
    source, end = utterance.recording.source, utterance.end
    if not source.location.is_pipe and (end is None or end - utterance.start > _PIECE_SECONDS):
        with suppress(UtteranceError):
            end = min(source.header()[1], end or np.inf)
    return max(0, (end or 0) - utterance.start)


def pieces(utterance: Utterance, duration: float) -> Iterator[Utterance]:
    """Each about as long as the others, and cut at the quietest moment nearby. All keep the utterance's id."""
    count = 1 if utterance.recording.source.location.is_pipe else max(1, round(duration / _PIECE_SECONDS))
    start = utterance.start
    for index in range(1, count):
        with suppress(UtteranceError):  # the piece that holds the fault will report it
            cut = _quietest(utterance, round(utterance.start + duration * index / count) - _LEEWAY_SECONDS)
            yield replace(utterance, start=start, end=cut)
            start = cut
    yield replace(utterance, start=start)


def _quietest(utterance: Utterance, earliest: int) -> float:
    audio = utterance.recording.source.read(earliest, earliest + 2 * _LEEWAY_SECONDS)
    steps = np.arange(0, len(audio.samples), audio.rate / _STEPS_PER_SECOND).astype(int)
    # Differences leave out hum and any offset.
    power = np.add.reduceat(np.diff(audio.samples, append=audio.samples[-1]) ** 2, steps)
    quietest = int(np.convolve(power, np.ones(_QUIET_STEPS), "valid").argmin())
    return earliest + (quietest + _QUIET_STEPS // 2) / _STEPS_PER_SECOND
