"""Live recognition: audio in blocks of any size, and results as soon as each utterance ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soxr

from senone.errors import SenoneError
from senone.io.audio import Audio
from senone.io.pcm import Bytes, PcmReader
from senone.recognize.cutting import Cutter
from senone.recognize.decoder import Decoder
from senone.recognize.network_acoustics import NetworkAcoustics, ScoreStream
from senone.recognize.network_input import SpeakerState
from senone.recognize.results import DIGITS, Part, Transcript


@dataclass(frozen=True, slots=True)
class Segment(Transcript):
    """What a stream heard between two endpoints, which may be no words. Times count from its first sample."""

    start: float = 0

    @property
    def end(self) -> float:
        return round(self.start + self.duration, DIGITS)


def live_acoustics(decoder: Decoder) -> NetworkAcoustics:
    acoustics = decoder.acoustics
    if not isinstance(acoustics, NetworkAcoustics):
        raise SenoneError("this model adapts to whole recordings, so it can't listen live: that takes a chain model")
    if acoustics.mode == "chunked":
        raise SenoneError("chunked mode is for whole recordings, so this model can't listen live in it")
    return acoustics


class Stream:
    """One source of audio. Streams share their model, and each can be in a thread of its own."""

    def __init__(
        self,
        decoder: Decoder,
        sample_rate: float | None,
        *,
        channels: int = 1,
        width: int = 2,
        channel: int | None = None,
        phrases: Sequence[str] | None = None,
        any_order: bool = False,
        nbest: int | None = None,
        pause: float | None = None,
        timeout: float | None = None,
        longest: float | None = None,
    ):
        self._acoustics, self._general = live_acoustics(decoder), decoder
        self._decoder = decoder.wanting(confidence=True)
        self._pcm, self._speaker = PcmReader(sample_rate, channels, width, channel), SpeakerState()
        self._finished: list[Segment] = []
        self._run: _Run | None = None
        self._offset = 0.0
        self.set_endpointing(pause, timeout, longest)
        self.set_nbest(decoder.wanted.nbest if nbest is None else nbest)
        if phrases is not None:
            self.set_phrases(phrases, any_order)

    @property
    def seconds(self) -> float:
        """How much audio has come."""
        return self._offset + (self._run.seconds if self._run else 0)

    def push(self, block: np.ndarray | Bytes) -> list[Segment]:
        """The utterances that `block` completes. It holds samples, or bytes: of 16-bit PCM, or of a WAV file."""
        self.take(block)
        self._work()
        return self.results()

    def finish(self) -> list[Segment]:
        """The rest. If more audio follows, the clock and the adaptation to the speaker go on."""
        self._pcm.check_end()
        self.close()
        self._work()
        return self.results()

    def partial(self, confidence: bool = False) -> Segment:
        """The utterance that is going on, as heard so far. Confidences take as long to find as a final result."""
        if not self._run:
            return Segment((), 0, start=round(self._offset, DIGITS))
        return self._segment(self._run.cutter.if_ended() if confidence else self._run.cutter.so_far())

    def partial_text(self) -> str:
        """The same as `partial().text`, and quicker."""
        return self._run.cutter.text_so_far() if self._run else ""

    def set_endpointing(
        self, pause: float | None = None, timeout: float | None = None, longest: float | None = None
    ) -> None:
        """In seconds. What is not given is the model's own."""
        self._endpoints = self._decoder.endpoints.adjusted(pause, timeout, longest)
        self._delays = pause, timeout, longest
        if self._run:
            self._run.cutter.listener.rules = self._endpoints.patient_rules()

    def set_nbest(self, count: int) -> None:
        self._decoder = self._decoder.wanting(nbest=count)
        if self._run:
            self._run.cutter.decoder = self._decoder

    def set_phrases(self, phrases: Sequence[str] | None, any_order: bool = False) -> None:
        """Listen for these or, with None, for anything. It ends the utterance, which comes with the next results."""
        decoder = self._general if phrases is None else self._general.for_phrases(phrases, any_order)
        self.close()
        self._work()
        self._decoder = decoder.wanting(**dict(self._decoder.wanted))
        self.set_endpointing(*self._delays)

    # The parts of `push` and `finish`, for a server that takes many streams through them together.

    def take(self, block: np.ndarray | Bytes) -> None:
        if isinstance(block, Bytes):
            samples = self._pcm.push(memoryview(block).tobytes())
        elif not self._pcm.rate:
            raise SenoneError("an array of samples needs its rate: give it to the stream")
        else:
            samples = Audio.from_array(block, self._pcm.rate).samples
        if len(samples):
            self._pcm.in_use = True
            if not self._run:
                cutter = Cutter(self._decoder, self._endpoints)
                self._run = _Run(self._acoustics, cutter, self._speaker, self._pcm.rate)
            self._run.take(samples)

    def close(self) -> None:
        if self._run:
            self._run.take(np.empty(0, np.float32), last=True)

    @property
    def due(self) -> ScoreStream | None:
        """What has a step to take, if anything: its `prepare`, and then this stream's `deliver`."""
        return self._run.scores if self._run and self._run.scores.is_due else None

    def deliver(self) -> None:
        assert self._run
        scores, cutter = self._run.scores, self._run.cutter
        scores.deliver()
        if scores.ended:
            cutter.listener.finish()
        self._finished += map(self._segment, cutter.parts)
        cutter.parts.clear()
        if scores.ended:
            self._offset, self._speaker, self._run = self.seconds, scores.input.speaker_state(), None
            self._pcm.in_use = False

    def results(self) -> list[Segment]:
        finished, self._finished = self._finished, []
        return finished

    def _work(self) -> None:
        while scores := self.due:
            scores.prepare()
            self.deliver()

    def _segment(self, part: Part) -> Segment:
        start = round(self._offset + part.start, DIGITS)
        found = part.transcript.shifted(start)
        return Segment(found.words, round(found.duration, DIGITS), found.alternatives, start=start)


class _Run:
    """Audio up to a `finish`, which the model hears as it would one recording."""

    def __init__(self, acoustics: NetworkAcoustics, cutter: Cutter, speaker: SpeakerState, rate: int):
        acoustics.check_rate(rate)
        self.cutter, self.scores = cutter, ScoreStream(acoustics, cutter.listener, speaker)
        self._rate, self._samples, wanted = rate, 0, acoustics.features.sample_frequency
        self._resampler = None if rate == wanted else soxr.ResampleStream(rate, wanted, 1)

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    def take(self, samples: np.ndarray, last: bool = False) -> None:
        self._samples += len(samples)
        if last:
            self.cutter.duration = self.seconds
        self.scores.take(self._resampler.resample_chunk(samples, last) if self._resampler else samples, last)
