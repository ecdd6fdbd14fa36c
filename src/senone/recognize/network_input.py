"""The stream from samples to a network's input: features, each with the i-vector that it is to be scored with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from senone.features.cmvn import OnlineCmvn
from senone.features.spectral import SpectralFeatures
from senone.features.stream import join, run
from senone.gmm.ivectors import IvectorState, IvectorStream
from senone.recognize.online_setup import OnlineSetup

Horizon = Callable[[np.ndarray], np.ndarray]
"""For each of some frames, the last frame that its i-vector has heard. It never decreases."""


class SpeakerState(NamedTuple):
    """What carries from one utterance of a speaker to the next."""

    cmvn: np.ndarray | None = None
    ivector: IvectorState | None = None


class NetworkInput:
    """A frame waits until its horizon has come. Past the utterance's end, that is the last multiple of `period`."""

    def __init__(self, setup: OnlineSetup, speaker: SpeakerState, horizon: Horizon, period: int = 1):
        self._horizon, self._period, self._dim = horizon, period, setup.dim
        self._features = SpectralFeatures(setup.features)
        self._cmvn = OnlineCmvn(*setup.cmvn, speaker.cmvn) if setup.cmvn else None
        self.ivectors = IvectorStream(setup.ivectors, speaker.ivector) if setup.ivectors else None
        self._waiting = np.empty((0, setup.features.dim), np.float32)
        self._emitted = 0

    def take(self, samples: np.ndarray, last: bool = False) -> None:
        raw = run(self._features, samples) if last else self._features.push(samples)
        self._waiting = join(self._waiting, self._cmvn.push(raw) if self._cmvn else raw)
        if self.ivectors:
            self.ivectors.push(raw, last)

    def release(self, last: bool = False) -> np.ndarray:
        frames = self._waiting
        if self.ivectors:
            horizons, newest = self._horizon(self._emitted + np.arange(len(frames))), self.ivectors.ready - 1
            horizons = horizons.clip(max=newest - newest % self._period) if last else horizons[horizons <= newest]
            if not len(horizons):
                return np.empty((0, self._dim), np.float32)
            frames = np.hstack([frames[: len(horizons)], self.ivectors.at(horizons)])
        self._waiting, self._emitted = self._waiting[len(frames) :], self._emitted + len(frames)
        return frames

    def push(self, block: np.ndarray) -> np.ndarray:
        self.take(block)
        return self.release()

    def finish(self) -> np.ndarray:
        self.take(np.empty(0, np.float32), last=True)
        return self.release(last=True)

    def speaker_state(self) -> SpeakerState:
        cmvn = self._cmvn.speaker_stats if self._cmvn else None
        return SpeakerState(cmvn, self.ivectors.speaker_state() if self.ivectors else None)
