"""Scores in which silence wins wherever the audio can't be speech."""

from typing import NamedTuple

import numpy as np

from senone.features.options import FeatureOptions
from senone.features.steadiness import BLOCK_SECONDS, Steadiness
from senone.features.stream import join, run


class Silence(NamedTuple):
    pdfs: np.ndarray
    lead: float
    """By how much these are to beat all others."""


class NoiseGate:
    """Hears the samples, and then passes on their scores as soon as it knows what they are."""

    def __init__(self, silence: Silence, features: FeatureOptions, stride: int):
        self._silence, self._repeats = silence, max(1, round(BLOCK_SECONDS / features.frame_seconds / stride))
        self._steadiness = Steadiness(features.sample_frequency, self._repeats * stride * features.shift_samples)
        self._steady, self._waiting = np.empty(0, bool), np.empty((0, 0), np.float32)

    def hear(self, samples: np.ndarray, last: bool) -> None:
        flags = run(self._steadiness, samples) if last else self._steadiness.push(samples)
        self._steady = join(self._steady, flags.repeat(self._repeats))

    def passed(self, scores: np.ndarray, last: bool) -> np.ndarray:
        scores = join(self._waiting, scores)
        count = len(scores) if last else min(len(scores), len(self._steady))
        steady, self._steady = self._steady[:count], self._steady[count:]
        scores, self._waiting = scores[:count], scores[count:]
        if steady.any():
            rows = np.flatnonzero(steady.take(np.arange(count), mode="clip"))
            scores[rows[:, None], self._silence.pdfs] = scores[rows].max(axis=1, keepdims=True) + self._silence.lead
        return scores
