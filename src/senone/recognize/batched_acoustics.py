"""Recognition with a network on a GPU: many whole utterances are scored at once, and then each is searched."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from senone.errors import SenoneError, UtteranceError
from senone.nnet.lowering import SIDE_INPUT
from senone.nnet.network import Network
from senone.nnet.primitives import PRESENT
from senone.nnet.torch_backend import TorchNetwork
from senone.recognize.acoustics import Job, T, Task
from senone.recognize.network_acoustics import TICKS_AT_ONCE, NetworkAcoustics
from senone.recognize.network_input import SpeakerState
from senone.recognize.network_scoring import NetworkScoring
from senone.recognize.noise_gate import NoiseGate, Silence
from senone.recognize.online_setup import OnlineSetup
from senone.search.search import Listener

_FRAMES_AT_ONCE = 60_000  # with the padding


class _Waiting(NamedTuple):
    job: Job
    duration: float
    samples: np.ndarray
    frames: np.ndarray


class BatchedAcoustics(NetworkAcoustics):
    """Its scores are those of the same mode on the processor."""

    def __init__(
        self, scoring: NetworkScoring, setup: OnlineSetup, silence: Silence | None, memory: float, device: str
    ):
        super().__init__(scoring, setup, silence=silence, memory=memory)
        if self.mode == "chunked":
            raise SenoneError("a GPU scores whole utterances, so it has no chunked mode")
        if self.mode == "online" and setup.silence.active and setup.ivectors:
            raise SenoneError("this model's online i-vectors wait for the search: on a GPU, use --mode looped")
        self._plan = scoring.file.plan(self.stride, max(0, scoring.options.extra_left_context_initial))
        self._backend = TorchNetwork(Network(), device=device)

    def run(self, tasks: Sequence[Task[T]]) -> Iterator[T | UtteranceError]:
        speaker, waiting, longest = SpeakerState(), list[_Waiting | UtteranceError](), 0
        for read, job in tasks:
            try:
                audio = read()
                samples = self.samples(audio)
            except UtteranceError as error:
                waiting.append(error)
                continue
            frames, speaker = self._inputs(samples, speaker)
            if (longest := max(longest, len(frames))) * (len(waiting) + 1) > _FRAMES_AT_ONCE:
                yield from self._outcomes(waiting)
                waiting, longest = [], len(frames)
            waiting.append(_Waiting(job, audio.duration, samples, frames))
        yield from self._outcomes(waiting)

    def _inputs(self, samples: np.ndarray, speaker: SpeakerState) -> tuple[np.ndarray, SpeakerState]:
        source, size, blocks = self.network_input(speaker), TICKS_AT_ONCE * self.tick, []
        for first in range(0, len(samples) + 1, size):
            is_last = first + size > len(samples)
            self.fade(source, first // self.tick)
            source.take(samples[first : first + size], is_last)
            blocks.append(source.release(is_last))
        return np.concatenate(blocks), source.speaker_state()

    def _outcomes(self, waiting: list[_Waiting | UtteranceError]) -> Iterator[T | UtteranceError]:
        scores = self._scores([each.frames for each in waiting if isinstance(each, _Waiting)])
        for each in waiting:
            try:
                if isinstance(each, UtteranceError):
                    raise each
                yield each.job.search(partial(self._feed, each.samples, next(scores)), each.duration)
            except UtteranceError as error:
                yield error

    def _feed(self, samples: np.ndarray, scores: np.ndarray, search: Listener) -> None:
        if self.silence:
            gate = NoiseGate(self.silence, self.features, self.stride)
            gate.hear(samples, True)
            scores = gate.passed(scores.copy(), True)
        search.advance(scores)

    def _scores(self, utterances: list[np.ndarray]) -> Iterator[np.ndarray]:
        plan, dim, inputs = self._plan, self.features.dim, {}
        ends = np.array([len(frames) - 1 for frames in utterances])
        for name, (first, last) in plan.inputs.items():
            times = np.arange(first, last + ends.max() // self.stride * self.stride + 1)
            if name == PRESENT:
                latest = np.maximum(ends, ends // self.stride * self.stride + plan.given[1])
                values = ((plan.given[0] <= times[:, None]) & (times[:, None] <= latest))[..., None].astype(np.float32)
            else:
                columns = slice(dim, None) if name == SIDE_INPUT else slice(dim)
                values = np.stack([frames[:, columns].take(times, axis=0, mode="clip") for frames in utterances], 1)
            inputs[name] = torch.from_numpy(values).to(self._backend.device)
        with torch.no_grad():
            scores = self._backend.run(plan, inputs)["output"].transpose(0, 1).contiguous().cpu().numpy()
        yield from (own[: end // self.stride + 1] for own, end in zip(scores, ends, strict=True))
