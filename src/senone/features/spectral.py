"""MFCC and filterbank features, with Kaldi's values.

Frames go through in batches that fit the cache: one kernel cuts and windows them, NumPy takes their FFT, and
a second kernel, with one frame in each SIMD lane, applies the mel filters, the logarithm and the DCT.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from senone.errors import UtteranceError
from senone.features.filters import cepstral_matrix, mel_filters, window_function
from senone.features.options import FbankOptions, FeatureOptions, MfccOptions
from senone.features.stream import join, run
from senone.runtime import lanes
from senone.runtime.jit import kernel, summing_kernel
from senone.runtime.lanes import WIDTH

_BATCH = 256
_FLOOR = np.finfo(np.float32).eps  # keeps digital silence finite
_NOISE_PERIOD = 65521


class _Tables(NamedTuple):
    window: np.ndarray
    filters: np.ndarray
    bands: np.ndarray  # [bins, 2]: where each filter is not zero
    cosines: np.ndarray  # [outputs, bins]; no rows for filterbanks


@cache
def _tables(options: FeatureOptions) -> _Tables:
    filters = mel_filters(options)
    bands = np.array([np.flatnonzero(row)[[0, -1]] for row in filters]) + np.array([0, 1])
    cosines = np.empty((0, len(filters)))
    if isinstance(options, MfccOptions):
        cosines = cepstral_matrix(options.num_ceps, len(filters), options.cepstral_lifter)
        cosines[0] *= np.sqrt(2) if options.htk_compat else 1
    # NumPy's FFT stays in float32 only when it is normalised, so the window undoes that beforehand.
    window = window_function(options) * np.sqrt(options.fft_size)
    return _Tables(window.astype(np.float32), filters.astype(np.float32), bands, cosines.astype(np.float32))


@cache
def _noise(scale: float) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_NOISE_PERIOD, np.float32) * np.float32(scale)


class SpectralFeatures:
    """A stream from samples, on the int16 scale, to MFCC or filterbank frames."""

    def __init__(self, options: FeatureOptions):
        self.options = options
        self._tables = _tables(options)
        self._held = np.empty(0, np.float32)
        self._received = self._emitted = 0
        # Without snipping, frames are centred on their shifts and the signal is mirrored at its ends.
        self._origin = 0 if options.snip_edges else options.shift_samples // 2 - options.window_samples // 2

    def push(self, block: np.ndarray) -> np.ndarray:
        block = np.array(block, np.float32)
        if self.options.dither:
            _add_cyclic(block, _noise(self.options.dither), self._received % _NOISE_PERIOD)
        self._held = join(self._held, block)
        self._received += len(block)
        spare = self._received - self._origin - self.options.window_samples
        return self._emit(max(0, spare // self.options.shift_samples + 1))

    def finish(self) -> np.ndarray:
        shift = self.options.shift_samples
        return self._emit(self._emitted if self.options.snip_edges else (self._received + shift // 2) // shift)

    def _emit(self, total: int) -> np.ndarray:
        options, count = self.options, total - self._emitted
        if count <= 0:
            return np.empty((0, options.dim), np.float32)
        shift, size = options.shift_samples, options.window_samples
        start = self._origin + self._emitted * shift - (self._received - len(self._held))
        samples, end = self._held, start + (count - 1) * shift + size
        if start < 0 or end > len(samples):
            samples = np.pad(samples, (max(0, -start), max(0, end - len(samples))), "symmetric")
        self._held = self._held[max(0, min(start + count * shift, len(self._held)) - size) :].copy()
        self._emitted = total
        return self._frames(samples[max(0, start) :], count)

    def _frames(self, samples: np.ndarray, count: int) -> np.ndarray:
        options, tables = self.options, self._tables
        fbank = options if isinstance(options, FbankOptions) else None
        power, logarithm = (fbank.use_power, fbank.use_log_fbank) if fbank else (True, True)
        out = np.empty((count, len(tables.cosines) or len(tables.filters)), np.float32)
        energy = np.empty((2, count), np.float32)
        frames = np.empty((min(count, _BATCH), options.fft_size), np.float32)
        spectra = np.empty((len(frames), options.fft_size // 2 + 1), np.complex64)
        shift, emphasis = options.shift_samples, np.float32(options.preemphasis_coefficient)
        for first in range(0, count, _BATCH):
            size = min(_BATCH, count - first)
            _cut(
                samples,
                first,
                shift,
                options.remove_dc_offset,
                emphasis,
                tables.window,
                frames[:size],
                energy,
            )
            np.fft.rfft(frames[:size], norm="ortho", out=spectra[:size])
            _to_mel(spectra.view(np.float32), tables, power, logarithm, out[first : first + size])

        if options.use_energy:
            level = energy[0] if options.raw_energy else energy[1] / options.fft_size
            log_energy = np.log(np.maximum(level, max(_FLOOR, options.energy_floor), dtype=np.float64))
            out = np.column_stack([log_energy.astype(np.float32), out if fbank else out[:, 1:]])
        if options.htk_compat and (options.use_energy or not fbank):
            out = np.roll(out, -1, axis=1)
        return out


def compute_features(samples: np.ndarray, options: FeatureOptions) -> np.ndarray:
    """The frames [frames, dim] of a whole utterance."""
    return run(SpectralFeatures(options), samples)


def utterance_features(samples: np.ndarray, options: FeatureOptions) -> np.ndarray:
    """`compute_features`, for callers that need at least one frame."""
    frames = compute_features(samples, options)
    if not len(frames):
        raise UtteranceError(f"the audio is too short: {1000 * len(samples) / options.sample_frequency:.0f} ms")
    return frames


@kernel
def _add_cyclic(samples: np.ndarray, noise: np.ndarray, phase: int) -> None:
    while len(samples):
        part = noise[phase : phase + len(samples)]
        for i in range(len(part)):
            samples[i] += part[i]
        samples, phase = samples[len(part) :], 0


@summing_kernel
def _cut(
    samples: np.ndarray,
    first: int,
    shift: int,
    remove_dc: bool,
    emphasis: float,
    window: np.ndarray,
    frames: np.ndarray,
    energy: np.ndarray,
) -> None:
    """Fill `frames` from frame `first` on, and note each one's energy before and after the window."""
    size = len(window)
    for row in range(len(frames)):
        start = (first + row) * shift
        x, previous, padding = (
            samples[start : start + size],
            samples[start : start + size - 1],
            frames[row, size:],
        )
        mean = raw = windowed = np.float32(0)
        if remove_dc:
            for i in range(size):
                mean += x[i]
            mean /= np.float32(size)
        for i in range(size):
            raw += (x[i] - mean) * (x[i] - mean)
        frame, offset = frames[row], mean - emphasis * mean
        frame[0] = (x[0] - emphasis * x[0] - offset) * window[0]
        rest, current, taper = frame[1:], x[1:], window[1:]
        for i in range(size - 1):
            rest[i] = (current[i] - emphasis * previous[i] - offset) * taper[i]
        for i in range(len(padding)):
            padding[i] = 0
        for i in range(size):
            windowed += frame[i] * frame[i]
        energy[0, first + row], energy[1, first + row] = raw, windowed


@kernel
def _to_mel(spectra: np.ndarray, tables: _Tables, power: bool, logarithm: bool, out: np.ndarray) -> None:
    """`spectra` holds real and imaginary parts in turn."""
    _, filters, bands, cosines = tables
    bins, points = filters.shape
    by_point = np.zeros((points, WIDTH), np.float32)
    mels = np.empty((bins, WIDTH), np.float32)
    result = np.empty((len(cosines), WIDTH), np.float32) if len(cosines) else mels
    row = np.empty(points, np.float32)
    for first in range(0, len(out), WIDTH):
        count = min(WIDTH, len(out) - first)
        for lane in range(count):
            spectrum = spectra[first + lane]
            for k in range(points):
                row[k] = spectrum[2 * k] * spectrum[2 * k] + spectrum[2 * k + 1] * spectrum[2 * k + 1]
            if not power:
                for k in range(points):
                    row[k] = np.sqrt(row[k])
            for k in range(points):
                by_point[k, lane] = row[k]
        for b in range(bins):
            total = lanes.splat(0)
            for k in range(bands[b, 0], bands[b, 1]):
                total += filters[b, k] * lanes.load(by_point, k * WIDTH)
            lanes.store(mels, b * WIDTH, lanes.log(lanes.maximum(total, _FLOOR)) if logarithm else total)
        for c in range(len(cosines)):
            total = lanes.splat(0)
            for b in range(bins):
                total += cosines[c, b] * lanes.load(mels, b * WIDTH)
            lanes.store(result, c * WIDTH, total)
        for lane in range(count):
            for c in range(len(result)):
                out[first + lane, c] = result[c, lane]
