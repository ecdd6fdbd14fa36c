"""Clips that hold nothing but silence, hiss or hum. Less their mean, they would fit any short word a little."""

import numpy as np

from senone.features.steadiness import BLOCK_SECONDS, Steadiness
from senone.features.stream import run
from senone.io.audio import Audio

_PEAKS_PER_SECOND, _EVEN_PEAKS = 10, 3
_RATE, _SETTLING_BLOCKS = 16000, 3


def is_speechless(audio: Audio) -> bool:
    """Most speech is told by its changes of level, which cost far less to find than those of its spectrum."""
    size = max(1, min(len(audio.samples), audio.rate // _PEAKS_PER_SECOND))
    peaks = np.ptp(audio.samples[: len(audio.samples) // size * size].reshape(-1, size), axis=1)
    if not peaks.any() or peaks.max() > _EVEN_PEAKS * peaks.min():
        return not peaks.any()
    steady = run(Steadiness(_RATE, round(BLOCK_SECONDS * _RATE)), audio.at(_RATE))[_SETTLING_BLOCKS:]
    return bool(len(steady) and steady.all())
