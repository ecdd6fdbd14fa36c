"""Finding audio that can't be speech, because its spectrum keeps one shape for longer than any sound of speech does.

That holds for silence, hiss, hum, tones and clicks. A network that was trained on clean speech hears words in them all.
"""

from functools import cache

import numpy as np

from senone.features.filters import mel_filters
from senone.features.options import FbankOptions
from senone.features.spectral import SpectralFeatures
from senone.features.stream import join
from senone.runtime.jit import kernel, lean_helper

BLOCK_SECONDS = 0.03

_BANDS, _SMOOTHED_BLOCKS, _STEADY_BLOCKS = 8, 3, 20
_MOST_CHANGE = 1.2  # of any band's log power beside the mean of all, from lowest to highest: about 5 dB
_FLAT = 4.0  # with more than 17 dB between its bands, it may be a drawn-out vowel, so its level must be steady too
_RANGE, _FLOOR = 1e-3, 3000.0  # a band counts as empty 30 dB below the strongest, or near the last bit of int16


@cache
def _bands(rate: float, block: int) -> tuple[FbankOptions, np.ndarray]:
    milliseconds = 1000 * (block + 0.5) / rate
    options = FbankOptions(
        sample_frequency=rate,
        frame_length=milliseconds,
        frame_shift=milliseconds,
        num_mel_bins=_BANDS,
        low_freq=150,
        high_freq=min(7000, 0.44 * rate),
        dither=0,
        preemphasis_coefficient=0,
        use_log_fbank=False,
    )
    return options, mel_filters(options).sum(axis=1)


class Steadiness:
    """A stream from samples to a flag for each `block` of them. Blocks wait while they might begin a steady stretch."""

    def __init__(self, rate: float, block: int):
        options, self._widths = _bands(rate, block)
        self._powers = SpectralFeatures(options)
        self._recent, self._shapes = np.zeros((_SMOOTHED_BLOCKS, _BANDS)), np.zeros((_STEADY_BLOCKS, _BANDS + 1))
        self._waiting, self._age = np.empty(0, bool), 0

    def push(self, block: np.ndarray) -> np.ndarray:
        powers = self._powers.push(block) / self._widths
        flags = join(self._waiting, np.zeros(len(powers), bool))
        self._age = _mark(powers, self._recent, self._shapes, self._age, flags)
        known = len(flags) - np.count_nonzero(~flags[max(0, len(flags) - self._age) :])
        self._waiting = flags[known:]
        return flags[:known]

    def finish(self) -> np.ndarray:
        return self._waiting


@kernel
def _mark(powers: np.ndarray, recent: np.ndarray, shapes: np.ndarray, age: int, flags: np.ndarray) -> int:
    """`recent` powers and their `shapes` are the newest first, and `age` of those are alike. Returns the new age.

    A shape is the log powers less their mean, and then that mean. `flags` end with those of `powers`.
    """
    low, high = np.empty(_BANDS + 1), np.empty(_BANDS + 1)
    for t in range(len(powers)):
        _shift(recent)
        _shift(shapes)
        now, level = shapes[0, :_BANDS], 0.0
        for band in range(_BANDS):
            recent[0, band] = powers[t, band]
            now[band] = recent[:, band].sum() / len(recent)
        floor = _FLOOR + _RANGE * max(now)
        for band in range(_BANDS):
            now[band] = np.log(now[band] + floor)
            level += now[band] / _BANDS
        for band in range(_BANDS):
            now[band] -= level
        shapes[0, _BANDS] = level
        compared = _BANDS + 1 if max(now) - min(now) > _FLAT else _BANDS
        for band in range(compared):
            low[band] = high[band] = shapes[0, band]
        most, age, change = min(age + 1, len(shapes)), 0, 0.0
        while age < most and change <= _MOST_CHANGE:
            for band in range(compared):
                low[band], high[band] = min(low[band], shapes[age, band]), max(high[band], shapes[age, band])
                change = max(change, high[band] - low[band])
            if change <= _MOST_CHANGE:
                age += 1
        if age == len(shapes):
            end = len(flags) - len(powers) + t + 1
            for index in range(max(0, end - age), end):
                flags[index] = True
    return age


@lean_helper
def _shift(rows: np.ndarray) -> None:
    for row in range(len(rows) - 1, 0, -1):
        for column in range(rows.shape[1]):
            rows[row, column] = rows[row - 1, column]
