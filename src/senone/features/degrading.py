"""Made-up rooms, microphones and noises, so that a network meets more than its corpus's own."""

import numpy as np
from scipy import fft

from senone.io.audio import FULL_SCALE

_REVERBERATION_SECONDS = 0.1, 0.7
_DIRECT_TO_REVERBERANT_DB = 2, 20
_SIGNAL_TO_NOISE_DB = 10, 35
_NOISE_ALONE_DB = -85, -15  # of full scale
_NARROW_BAND_SHARE, _NARROW_BAND_HERTZ = 0.15, (3400, 6000)
_SILENT_SHARE = 0.1
_CURVE_POINTS = 8


def _gain(decibels: np.ndarray | float) -> np.ndarray:
    return np.power(10, np.asarray(decibels) / 20).astype(np.float32)


def _rms(samples: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(samples)) + np.float32(1e-20))


def _curve(rng: np.random.Generator, size: int, spread: float, tilt: float = 0) -> np.ndarray:
    """Gains over a spectrum: random by `spread` decibels, and `tilt` decibels lower at its top."""
    places = np.linspace(0, 1, _CURVE_POINTS)
    gains = _gain(rng.normal(0, spread, _CURVE_POINTS) - tilt * places)
    return np.interp(np.linspace(0, 1, size), places**2, gains).astype(np.float32)


def _noise(rng: np.random.Generator, length: int, rate: float) -> np.ndarray:
    """Coloured, at an RMS of 1. Its level may wander, and it may have a hum or knocks in it."""
    size = fft.next_fast_len(length, real=True)
    spectrum = rng.standard_normal(2 * (size // 2 + 1), np.float32).view(np.complex64)
    spectrum *= _curve(rng, len(spectrum), 5, rng.uniform(0, 35))
    if rng.random() < 0.25:
        harmonics = rng.uniform(50, 500) * np.arange(1, rng.integers(2, 8)) * size / rate
        spectrum[harmonics.astype(int) % len(spectrum)] *= rng.uniform(0.05, 0.5) * len(spectrum) ** 0.5
    steps = int(length / rate * rng.uniform(0.5, 20)) + 2
    levels = rng.normal(0, rng.choice([0, 2, 5]), steps) + 20 * (rng.random(steps) < rng.choice([0, 0, 0.03]))
    envelope = np.interp(np.linspace(0, steps - 1, length), np.arange(steps), _gain(levels)).astype(np.float32)
    noise = fft.irfft(spectrum, size)[:length] * envelope
    return noise / _rms(noise)


def degraded(samples: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The same speech at the same times, in a random room, through a random microphone, over a random noise."""
    if not len(samples):
        return samples
    tail = int(rng.uniform(*_REVERBERATION_SECONDS) * rate)
    response = rng.standard_normal(tail, np.float32) * _gain(np.linspace(0, -60, tail))
    response *= _gain(-rng.uniform(*_DIRECT_TO_REVERBERANT_DB)) / np.linalg.norm(response)
    response[0] = 1
    size = fft.next_fast_len(len(samples) + tail, real=True)
    spectrum = fft.rfft(samples, size) * fft.rfft(response, size) * _curve(rng, size // 2 + 1, 3)
    noise = _noise(rng, len(samples), rate) * _rms(samples) * _gain(-rng.uniform(*_SIGNAL_TO_NOISE_DB))
    spectrum += fft.rfft(noise, size)
    if rng.random() < _NARROW_BAND_SHARE:
        spectrum[int(rng.uniform(*_NARROW_BAND_HERTZ) * size / rate) :] *= 1e-3
    return fft.irfft(spectrum, size)[: len(samples)]


def noise_alone(length: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """A random noise at a random level or, now and then, digital silence."""
    level = FULL_SCALE * _gain(rng.uniform(*_NOISE_ALONE_DB))
    if rng.random() <= _SILENT_SHARE:
        level = np.zeros_like(level)
    return _noise(rng, max(length, 1), rate)[:length] * level
