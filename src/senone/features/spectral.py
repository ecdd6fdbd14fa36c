"""MFCC and filterbank features, with Kaldi's values.

One kernel takes sixteen frames at a time, one in each SIMD lane, from the samples to the cepstra.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from senone.errors import UtteranceError
from senone.features.filters import cepstral_matrix, mel_filters, window_function
from senone.features.fourier import FourierPlan, power_spectra
from senone.features.options import FbankOptions, FeatureOptions, MfccOptions
from senone.features.stream import join, run
from senone.runtime import lanes
from senone.runtime.jit import kernel, lean_helper
from senone.runtime.lanes import WIDTH

_FLOOR = np.finfo(np.float32).eps  # keeps digital silence finite
_NOISE_PERIOD = 65521


class _Tables(NamedTuple):
    shift: int
    remove_dc: bool
    emphasis: np.float32
    window: np.ndarray
    fourier: FourierPlan
    power: bool
    filters: np.ndarray
    bands: np.ndarray  # [bins, 2]: where each filter is not zero
    logarithm: bool
    cosines: np.ndarray  # [outputs, bins]; no rows for filterbanks


@cache
def _tables(options: FeatureOptions) -> _Tables:
    filters = mel_filters(options)
    cosines = np.empty((0, len(filters)))
    if isinstance(options, MfccOptions):
        cosines = cepstral_matrix(options.num_ceps, len(filters), options.cepstral_lifter)
        cosines[0] *= np.sqrt(2) if options.htk_compat else 1
    return _Tables(
        options.shift_samples,
        options.remove_dc_offset,
        np.float32(options.preemphasis_coefficient),
        window_function(options).astype(np.float32),
        FourierPlan.of(options.fft_size),
        isinstance(options, MfccOptions) or options.use_power,
        filters.astype(np.float32),
        np.array([np.flatnonzero(row)[[0, -1]] for row in filters]) + np.array([0, 1]),
        isinstance(options, MfccOptions) or options.use_log_fbank,
        cosines.astype(np.float32),
    )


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
        fbank = isinstance(options, FbankOptions)
        out = np.empty((count, len(tables.cosines) or len(tables.filters)), np.float32)
        energy = np.empty((2, count + WIDTH), np.float32)
        _compute(samples, *tables, out, energy)
        if options.use_energy:
            level = energy[0 if options.raw_energy else 1, :count]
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


@lean_helper
def _cut(
    by_phase: np.ndarray, places: np.ndarray, remove_dc: bool, emphasis: float, window: np.ndarray, frames: np.ndarray
) -> tuple[lanes.Lanes, lanes.Lanes]:
    """Fill `frames` with the windowed samples, and return their energy before and after the window."""
    mean = raw = windowed = lanes.splat(0)
    if remove_dc:
        for place in places:
            mean += lanes.load(by_phase, place)
    mean = mean / len(places)
    previous = lanes.load(by_phase, 0) - mean
    for i in range(len(places)):
        sample = lanes.load(by_phase, places[i]) - mean
        value = (sample - emphasis * previous) * window[i]
        lanes.store(frames, i * WIDTH, value)
        previous, raw, windowed = sample, raw + sample * sample, windowed + value * value
    for i in range(len(places), len(frames)):
        lanes.store(frames, i * WIDTH, 0)
    return raw, windowed


@kernel
def _compute(
    samples: np.ndarray,
    shift: int,
    remove_dc: bool,
    emphasis: float,
    window: np.ndarray,
    fourier: FourierPlan,
    power: bool,
    filters: np.ndarray,
    bands: np.ndarray,
    logarithm: bool,
    cosines: np.ndarray,
    out: np.ndarray,
    energy: np.ndarray,
) -> None:
    # With a row for each place within a shift, sample i of consecutive frames lies side by side.
    by_phase = np.empty((min(shift, len(window)), WIDTH + (len(window) - 1) // shift), np.float32)
    places = np.empty(len(window), np.int64)
    for i in range(len(window)):
        places[i] = i % shift * by_phase.shape[1] + i // shift
    frames = np.empty((len(fourier.roots), WIDTH), np.float32)
    spectra = np.empty((len(fourier.roots), WIDTH), np.float32)
    mels = np.empty((len(filters), WIDTH), np.float32)
    result = np.empty((len(cosines), WIDTH), np.float32) if len(cosines) else mels
    for first in range(0, len(out), WIDTH):
        for column in range(by_phase.shape[1]):
            part = samples[(first + column) * shift :][: len(by_phase)]
            for row in range(len(part)):
                by_phase[row, column] = part[row]
            for row in range(len(part), len(by_phase)):
                by_phase[row, column] = 0
        raw, windowed = _cut(by_phase, places, remove_dc, emphasis, window, frames)
        lanes.store(energy, first, raw)
        lanes.store(energy, energy.shape[1] + first, windowed)
        power_spectra(frames, fourier, spectra)
        if not power:
            for k in range(filters.shape[1]):
                lanes.store(spectra, k * WIDTH, lanes.sqrt(lanes.load(spectra, k * WIDTH)))
        for b in range(len(filters)):
            total = lanes.weighted_sum(filters[b, bands[b, 0] : bands[b, 1]], spectra, bands[b, 0] * WIDTH, WIDTH)
            lanes.store(mels, b * WIDTH, lanes.log(lanes.maximum(total, _FLOOR)) if logarithm else total)
        for c in range(len(cosines)):
            lanes.store(result, c * WIDTH, lanes.weighted_sum(cosines[c], mels, 0, WIDTH))
        for lane in range(min(WIDTH, len(out) - first)):
            for c in range(len(result)):
                out[first + lane, c] = result[c, lane]
