"""Recognition with a network, in Kaldi's three ways. They differ in when the i-vector changes and in what is carried.

online    The state of recurrences is carried. A chunk's i-vector has heard all audio up to the tick on which
          the chunk could be computed, just as if the audio were live.
looped    The same, but the i-vector is one of those taken every `ivector_period` frames.
chunked   Each chunk starts afresh, with extra context, and with the i-vector of its middle.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError, UtteranceError
from senone.features.stream import run
from senone.gmm.ivectors import REVISABLE_FRAMES, IvectorStream
from senone.nnet.compiled import NetworkFile
from senone.nnet.inference import NetworkStream
from senone.options import Options
from senone.recognize.acoustics import Acoustics, Found, Outcome, Task
from senone.recognize.network_input import NetworkInput, SpeakerState
from senone.recognize.online_setup import OnlineSetup
from senone.search.search import Search

Mode = Literal["online", "looped", "chunked"]

TICK_SECONDS = 0.18
_TICKS_AT_ONCE = 64
_CHUNKS_AT_ONCE = 8
_CARRIED_CHUNK, _FRESH_CHUNK, _RECURRENT_CONTEXT = 24, 140, 40


class ScoringOptions(Options):
    mode: Mode | None = None
    """By default online, or chunked for a network that recurs backwards."""
    frame_subsampling_factor: int | None = Field(None, ge=1, le=100)
    frames_per_chunk: int | None = Field(None, ge=1, le=100_000)
    """By default 24, or 140 in chunked mode."""
    extra_left_context: int | None = Field(None, ge=0, le=1000)
    extra_right_context: int | None = Field(None, ge=0, le=1000)
    """In chunked mode. By default 40 on each side that a recurrence comes from."""
    extra_left_context_initial: int = Field(0, ge=-1, le=1000)
    extra_right_context_final: int = Field(0, ge=-1, le=1000)
    """At an utterance's ends; -1 for the same as elsewhere."""


class NetworkAcoustics(Acoustics):
    def __init__(self, file: NetworkFile, setup: OnlineSetup, options: ScoringOptions):
        self.stride = options.frame_subsampling_factor or file.natural_subsampling
        super().__init__(file.transitions, setup.features, self.stride)
        self.file, self.setup, self.options = file, setup, options
        self.network = file.compiled(self.stride, max(0, options.extra_left_context_initial))
        if self.network.dim != setup.dim:
            given = f"{setup.features.dim} features" + (
                f" and i-vectors of {setup.ivectors.extractor.dim}" if setup.ivectors else ""
            )
            raise SenoneError(
                f"takes {self.network.dim} values a frame, but its configuration gives {given}", file.path
            )
        backwards = self.network.layout.recurs_backwards
        self.mode = options.mode or ("chunked" if backwards else "online")
        if backwards and self.mode != "chunked":
            raise SenoneError(f"recurs backwards in time, so it can't run in {self.mode} mode: use chunked", file.path)
        if self.mode != "chunked" and (options.extra_left_context or options.extra_right_context):
            raise SenoneError(f"extra left and right context are for chunked mode: {self.mode} mode carries its state")
        chunk = options.frames_per_chunk or (_FRESH_CHUNK if self.mode == "chunked" else _CARRIED_CHUNK)
        self.chunk = -(-chunk // self.stride) * self.stride
        self.tick = int(setup.features.sample_frequency * TICK_SECONDS)
        self.period = setup.ivectors.options.ivector_period if setup.ivectors else 1
        self._frame_weights = self.transitions.weights_of(setup.silence.silence_phones, setup.silence.silence_weight)

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        speaker = after = SpeakerState()
        for task in tasks:

            def scorer(search: Search) -> None:
                nonlocal after
                after = self.feed(search, samples, speaker)  # noqa: B023

            try:
                audio = task.audio()
                samples = self.samples(audio)
                outcome: Outcome = Found(task.search(scorer), audio.duration)
            except UtteranceError as error:
                outcome = error
            speaker = after
            yield outcome

    def feed(self, search: Search, samples: np.ndarray, speaker: SpeakerState) -> SpeakerState:
        """Give `search` the scores of one utterance."""
        if self.mode == "chunked":
            return self._feed_chunks(search, samples, speaker)
        stream = ScoreStream(self, search, speaker)
        stream.push(samples, last=True)
        return stream.input.speaker_state()

    def horizon(self, frames: np.ndarray) -> np.ndarray:
        """Where state is carried, a chunk's worth of frames shares the i-vector of the first chunk to need any."""
        ivectors, features = self.setup.ivectors, self.setup.features
        if ivectors is None or self.file.nnet2:
            return (
                frames
                if ivectors is None or ivectors.options.use_most_recent_ivector
                else frames - frames % self.period
            )
        right = max(self.network.last, 0)
        needed = (np.maximum((frames - frames % self.chunk - right) // self.chunk, 0) + 1) * self.chunk + right
        if self.mode == "looped":
            return needed - needed % self.period
        ticks = -(-((needed - 1) * features.shift_samples + features.window_samples) // self.tick)
        newest = (
            ticks * self.tick - features.window_samples
        ) // features.shift_samples - ivectors.input.splice.right_context
        return newest.clip(0) if ivectors.options.use_most_recent_ivector else (newest - newest % self.period).clip(0)

    def weigh_silence(self, search: Search, ivectors: IvectorStream) -> None:
        """Weight the recent frames by what the best path now takes them for."""
        silence, recent = self.setup.silence, search.recent_alignment(REVISABLE_FRAMES // self.stride)
        weights = self._frame_weights[recent] if len(recent) else np.array([silence.silence_weight])
        if silence.max_state_duration > 0 and len(recent):
            run_of = np.cumsum(np.diff(recent, prepend=0) != 0)
            weights[np.bincount(run_of)[run_of] >= silence.max_state_duration] = silence.silence_weight
        ivectors.reweight((search.num_frames - len(recent)) * self.stride, weights.repeat(self.stride))

    def _feed_chunks(self, search: Search, samples: np.ndarray, speaker: SpeakerState) -> SpeakerState:
        source = NetworkInput(self.setup, speaker, lambda frames: frames - frames % self.period, self.period)
        frames = run(source, samples)
        for scores in score_chunks(self.file, frames, self.setup.features.dim, self.stride, self.chunk, self.options):
            search.advance(scores)
        return source.speaker_state()


def score_chunks(
    file: NetworkFile, frames: np.ndarray, feature_dim: int, stride: int, chunk: int, options: ScoringOptions
) -> Iterator[np.ndarray]:
    """The scores of each chunk in turn. Those that are alike go through the network together."""
    last_output = (len(frames) - 1) // stride * stride
    left = _RECURRENT_CONTEXT if options.extra_left_context is None else options.extra_left_context
    right = _RECURRENT_CONTEXT if options.extra_right_context is None else options.extra_right_context

    def shape(first: int) -> tuple[int, int, int, int]:
        initial, final = options.extra_left_context_initial, options.extra_right_context_final
        last = min(first + chunk - stride, last_output)
        extra = (
            initial if first == 0 and initial >= 0 else left,
            final if last == last_output and final >= 0 else right,
        )
        return *extra, last - first, first // chunk // _CHUNKS_AT_ONCE

    for (extra_left, extra_right, extent, _), group in groupby(range(0, last_output + 1, chunk), shape):
        network, firsts = file.compiled(stride, extra_left, extra_right), np.array(list(group))
        batch = frames.take(np.arange(network.first, extent + network.last + 1)[:, None] + firsts, axis=0, mode="clip")
        if not file.nnet2:
            batch[:, :, feature_dim:] = frames[firsts + extent // 2, feature_dim:]
        yield from np.ascontiguousarray(network.run(batch)[0].transpose(1, 0, 2))


class ScoreStream:
    """Feeds a search from audio that comes in blocks of any size, which never changes the result."""

    def __init__(self, acoustics: NetworkAcoustics, search: Search, speaker: SpeakerState):
        self._acoustics, self._search, setup = acoustics, search, acoustics.setup
        self.input = NetworkInput(
            setup, speaker, acoustics.horizon, acoustics.period if acoustics.mode == "looped" else 1
        )
        self._network = NetworkStream(acoustics.network)
        self._held = np.empty(0, np.float32)
        self._weighted = acoustics.mode == "online" and setup.silence.active

    def push(self, samples: np.ndarray, last: bool = False) -> None:
        tick, held = (
            self._acoustics.tick,
            np.concatenate([self._held, samples]) if len(self._held) else samples,
        )
        # Silence weights come from the search, so with them it must catch up on every tick.
        step = tick if self._weighted and self.input.ivectors else tick * _TICKS_AT_ONCE
        whole = len(held) - len(held) % tick
        ends = [*range(step, whole, step), *([whole] if whole and (step == tick or not last) else [])]
        for start, end in zip([0, *ends], ends, strict=False):
            self._advance(held[start:end], False)
        self._held = held[ends[-1] if ends else 0 :]
        if last:
            self._advance(self._held, True)

    def _advance(self, samples: np.ndarray, last: bool) -> None:
        self.input.take(samples, last)
        if self._weighted and self.input.ivectors:
            self._acoustics.weigh_silence(self._search, self.input.ivectors)
        frames = self.input.release(last)
        self._search.advance(self._network.push_last(frames) if last else self._network.push(frames))
