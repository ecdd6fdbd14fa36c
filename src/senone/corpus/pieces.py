"""Long recordings as pieces that can be read, and worked on, apart."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError
from senone.io.audio import Audio

_PIECE_SECONDS, _LEEWAY_SECONDS = 100, 10
_STEPS_PER_SECOND, _QUIET_STEPS = 100, 40


def known_duration(utterance: Utterance) -> float:
    """0 where only running a command, or a failure to read, would tell."""
    source, end = utterance.recording.source, utterance.end
    if not source.location.is_pipe and (end is None or end - utterance.start > _PIECE_SECONDS):
        with suppress(UtteranceError):
            end = min(source.header()[1], end or np.inf)
    return max(0, (end or 0) - utterance.start)


def pieces(utterance: Utterance, duration: float) -> Iterator[tuple[Utterance, Audio | UtteranceError]]:
    """Each about as long as the others, and cut at the quietest moment nearby. All keep the utterance's id.

    The audio is read once, from its start: seeking in an MP3 makes its decoder complain.
    """
    count, held, used, made, fault = max(1, round(duration / _PIECE_SECONDS)), list[np.ndarray](), 0, 1, None
    start, rate = utterance.start, 1
    try:
        for block in utterance.recording.source.blocks(utterance.start, utterance.end):
            held.append(block.samples)
            rate, goal = block.rate, round(duration * made / count * block.rate) - used
            if made < count and sum(map(len, held)) >= goal + _LEEWAY_SECONDS * rate:
                samples, earliest = np.concatenate(held), max(0, goal - _LEEWAY_SECONDS * rate)
                cut = earliest + _quietest(samples[earliest : goal + _LEEWAY_SECONDS * rate], rate)
                held, used, made = [samples[cut:].copy()], used + cut, made + 1
                end = round(utterance.start + used / rate, 6)
                yield replace(utterance, start=start, end=end), Audio(samples[:cut], rate)
                start = end
    except UtteranceError as error:
        fault = error
    if held:
        audio = Audio(np.concatenate(held), rate)
        yield replace(utterance, start=start, end=start + audio.duration), audio
        start += audio.duration
    if fault:
        yield replace(utterance, start=start, end=start), fault


def _quietest(samples: np.ndarray, rate: int) -> int:
    step = rate // _STEPS_PER_SECOND
    # Differences leave out hum and any offset.
    power = np.add.reduceat(np.diff(samples) ** 2, np.arange(0, len(samples) - 1, step))
    return step * (int(np.convolve(power, np.ones(_QUIET_STEPS), "valid").argmin()) + _QUIET_STEPS // 2)
