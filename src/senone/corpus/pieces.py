"""Long recordings as pieces that can be read, and worked on, apart."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError
from senone.io.audio import Audio, AudioSource
from senone.io.tables import Location

_PIECE_SECONDS, _LEEWAY_SECONDS = 100, 10
_STEPS_PER_SECOND, _QUIET_STEPS = 100, 40
_BLOCK_SAMPLES = 1 << 18


@dataclass(frozen=True, eq=False)
class HeldAudio(AudioSource):
    """Samples that are in memory, read as a file's are."""

    audio: Audio

    @classmethod
    def of(cls, audio: Audio) -> "HeldAudio":
        return cls(Location("samples"), audio)

    def header(self, thorough: bool = False) -> tuple[int, float]:
        return self.audio.rate, self.audio.duration

    def blocks(self, start: float = 0.0, end: float | None = None) -> Iterator[Audio]:
        rate = self.audio.rate
        samples = self.audio.samples[round(start * rate) : None if end is None else round(end * rate)]
        for first in range(0, max(1, len(samples)), _BLOCK_SAMPLES):
            yield Audio(samples[first : first + _BLOCK_SAMPLES], rate)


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
    count = max(1, round(duration / _PIECE_SECONDS))
    held: list[np.ndarray] = []
    used, made = 0, 1  # the samples in earlier pieces, and the number of this one
    start, rate, fault = utterance.start, 1, None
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


def slices(utterance: Utterance, spans: Iterable[tuple[float, float]]) -> Iterator[Audio]:
    """The audio of each span of the utterance's time, from one reading. Spans are in order, and do not overlap."""
    blocks = utterance.recording.source.blocks(utterance.start, utterance.end)
    block, position = next(blocks), 0
    for start, end in spans:
        first, last, parts = round(start * block.rate), round(end * block.rate), []
        while True:
            parts.append(block.samples[max(0, first - position) : max(0, last - position)].copy())
            if position + len(block.samples) >= last or (following := next(blocks, None)) is None:
                break
            block, position = following, position + len(block.samples)
        yield Audio(np.concatenate(parts), block.rate)


def _quietest(samples: np.ndarray, rate: int) -> int:
    step = rate // _STEPS_PER_SECOND
    # Differences leave out hum and any offset.
    power = np.add.reduceat(np.diff(samples) ** 2, np.arange(0, len(samples) - 1, step))
    return step * (int(np.convolve(power, np.ones(_QUIET_STEPS), "valid").argmin()) + _QUIET_STEPS // 2)
