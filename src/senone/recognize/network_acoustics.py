"""Recognition from audio with a network: features and i-vectors as it goes, with each speaker's state carried on."""

from collections.abc import Iterator, Sequence

import numpy as np

from senone.errors import UtteranceError
from senone.features.stream import join, run
from senone.gmm.ivectors import REVISABLE_FRAMES, IvectorStream
from senone.nnet.inference import NetworkStream
from senone.recognize.acoustics import Acoustics, T, Task
from senone.recognize.network_input import NetworkInput, SpeakerState
from senone.recognize.network_scoring import NetworkScoring
from senone.recognize.noise_gate import NoiseGate, Silence
from senone.recognize.online_setup import OnlineSetup
from senone.search.endpoints import TICK_SECONDS
from senone.search.search import Listener

TICKS_AT_ONCE = 24


class NetworkAcoustics(Acoustics):
    def __init__(
        self,
        scoring: NetworkScoring,
        setup: OnlineSetup,
        foresight: bool = False,
        silence: Silence | None = None,
        memory: float = np.inf,
    ):
        """With `foresight`, every frame gets the i-vector of the whole utterance. `silence` is for a noise gate.

        An i-vector's past is scaled down to count for at most `memory` seconds.
        """
        super().__init__(scoring.file.transitions, setup.features, scoring.stride)
        scoring.check_input(setup.features.dim, setup.dim - setup.features.dim)
        self.scoring, self.setup, self.mode, self.stride = scoring, setup, scoring.mode, scoring.stride
        self.silence, self.memory, self.is_live = silence, memory, self.mode == "online"
        self._foresight, self.tick = foresight, int(setup.features.sample_frequency * TICK_SECONDS)
        self.period = setup.ivectors.options.ivector_period if setup.ivectors else 1
        self._frame_weights = self.transitions.weights_of(setup.silence.silence_phones, setup.silence.silence_weight)

    def run(self, tasks: Sequence[Task[T]]) -> Iterator[T | UtteranceError]:
        speaker = after = SpeakerState()
        for read, job in tasks:

            def scorer(search: Listener) -> None:
                nonlocal after
                after = self.feed(search, samples, speaker)  # noqa: B023

            try:
                audio = read()
                samples = self.samples(audio)
                outcome: T | UtteranceError = job.search(scorer, audio.duration)
            except UtteranceError as error:
                outcome = error
            speaker = after
            yield outcome

    def feed(self, search: Listener, samples: np.ndarray, speaker: SpeakerState) -> SpeakerState:
        """Give `search` the scores of one utterance."""
        if self.mode == "chunked":
            return self._feed_chunks(search, samples, speaker)
        stream = ScoreStream(self, search, speaker)
        stream.push(samples, last=True)
        return stream.input.speaker_state()

    def network_input(self, speaker: SpeakerState) -> NetworkInput:
        return NetworkInput(self.setup, speaker, self.horizon, self.period if self.mode == "looped" else 1)

    def fade(self, source: NetworkInput, ticks: int) -> None:
        """Now and then, bring the i-vector's past down to `memory`. `source` has heard so many ticks."""
        if source.ivectors and ticks % TICKS_AT_ONCE == 0 and ticks * TICK_SECONDS > self.memory:
            source.ivectors.forget(self.memory / self.features.frame_seconds)

    def horizon(self, frames: np.ndarray) -> np.ndarray:
        """Where state is carried, a chunk's worth of frames shares the i-vector of the first chunk to need any."""
        ivectors, features = self.setup.ivectors, self.setup.features
        if self._foresight:
            return np.full(len(frames), np.iinfo(np.int32).max)
        if ivectors is None or self.scoring.file.nnet2:
            is_current = ivectors is None or ivectors.options.use_most_recent_ivector
            return frames if is_current else frames - frames % self.period
        needed = self.scoring.awaited(frames)
        if self.mode == "looped":
            return needed - needed % self.period
        ticks = -(-((needed - 1) * features.shift_samples + features.window_samples) // self.tick)
        heard = (ticks * self.tick - features.window_samples) // features.shift_samples
        newest = heard - ivectors.input.splice.right_context
        return newest.clip(0) if ivectors.options.use_most_recent_ivector else (newest - newest % self.period).clip(0)

    def weigh_silence(self, search: Listener, ivectors: IvectorStream) -> None:
        """Weight the recent frames by what the best path now takes them for."""
        silence, recent = self.setup.silence, search.recent_alignment(REVISABLE_FRAMES // self.stride)
        weights = self._frame_weights[recent] if len(recent) else np.array([silence.silence_weight])
        if silence.max_state_duration > 0 and len(recent):
            run_of = np.cumsum(np.diff(recent, prepend=0) != 0)
            weights[np.bincount(run_of)[run_of] >= silence.max_state_duration] = silence.silence_weight
        ivectors.reweight((search.num_frames - len(recent)) * self.stride, weights.repeat(self.stride))

    def _feed_chunks(self, search: Listener, samples: np.ndarray, speaker: SpeakerState) -> SpeakerState:
        source = NetworkInput(self.setup, speaker, lambda frames: frames - frames % self.period, self.period)
        frames, dim = run(source, samples), self.setup.features.dim
        self.scoring.scorer(frames[:, :dim], frames[:, dim:])(search)
        return source.speaker_state()


class ScoreStream:
    """Feeds a search from audio that comes in blocks of any size, which never changes the result.

    `push` does all. A server instead calls `take`, and while a step `is_due`, `prepare` and `deliver`: between those
    it runs the `network` of many streams together.
    """

    def __init__(self, acoustics: NetworkAcoustics, search: Listener, speaker: SpeakerState):
        self._acoustics, self._search, setup = acoustics, search, acoustics.setup
        self.input = acoustics.network_input(speaker)
        self.network = NetworkStream(acoustics.scoring.network)
        self._gate = acoustics.silence and NoiseGate(acoustics.silence, setup.features, acoustics.stride)
        self._held, self._ticks = np.empty(0, np.float32), 0
        self._weighted = acoustics.mode == "online" and setup.silence.active
        self._closing = self.ended = False

    def push(self, samples: np.ndarray, last: bool = False) -> None:
        self.take(samples, last)
        while self.is_due:
            self.prepare()
            self.deliver()

    def take(self, samples: np.ndarray, last: bool = False) -> None:
        self._held, self._closing = join(self._held, samples), last

    @property
    def is_due(self) -> bool:
        return not self.ended and (self._closing or len(self._held) >= self._acoustics.tick)

    def prepare(self, most_ticks: int = TICKS_AT_ONCE) -> None:
        tick, ivectors = self._acoustics.tick, self.input.ivectors
        self._acoustics.fade(self.input, self._ticks)
        # Silence weights come from the search, so with them it must catch up on every tick.
        room = 1 if self._weighted and ivectors else min(most_ticks, TICKS_AT_ONCE - self._ticks % TICKS_AT_ONCE)
        ticks = min(room, len(self._held) // tick)
        self.ended = self._closing and ticks < room
        end = len(self._held) if self.ended else ticks * tick
        samples, self._held, self._ticks = self._held[:end], self._held[end:], self._ticks + ticks
        self.input.take(samples, self.ended)
        if self._gate:
            self._gate.hear(samples, self.ended)
        if self._weighted and ivectors:
            self._acoustics.weigh_silence(self._search, ivectors)
        self.network.take(self.input.release(self.ended), self.ended)

    def deliver(self) -> None:
        scores = self.network.release()
        self._search.advance(self._gate.passed(scores, self.ended) if self._gate else scores)
