"""The fixed tables behind spectral features: window, mel filters and cosine transform."""

import numpy as np

from senone.errors import SenoneError
from senone.features.options import SpectralOptions


def window_function(options: SpectralOptions) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, options.window_samples)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type]


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def mel_filters(options: SpectralOptions) -> np.ndarray:
    """Triangles [bins, fft_size // 2], evenly spaced in mel, each reaching to its neighbours' peaks."""
    low, high, warp = options.low_freq, options.top_freq, options.vtln_warp
    edges = np.linspace(_mel(low), _mel(high), options.num_mel_bins + 2)
    if warp != 1:
        # Frequencies are divided by the factor between two knees; straight lines pin the band's ends.
        upper = options.vtln_high + (options.sample_frequency / 2 if options.vtln_high < 0 else 0)
        knees = np.array([options.vtln_low * max(1, warp), upper * min(1, warp)])
        if not low < options.vtln_low < upper < high:
            raise SenoneError("--vtln-low and --vtln-high must lie inside the band of the mel filters")
        edges = _mel(np.interp(700 * np.expm1(edges / 1127), [low, *knees, high], [low, *knees / warp, high]))
    points = _mel(np.arange(options.fft_size // 2) * options.sample_frequency / options.fft_size)
    left, peak, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    filters = np.minimum((points - left) / (peak - left), (right - points) / (right - peak)).clip(0)
    if not filters.any(axis=1).all():
        raise SenoneError(f"--num-mel-bins={options.num_mel_bins} is too many: some would hold no frequency")
    return filters


def cepstral_matrix(num_ceps: int, num_bins: int, lifter: float) -> np.ndarray:
    """The first rows of the orthonormal DCT-II, liftered: [ceps, bins]."""
    order = np.arange(num_ceps)[:, None]
    dct = np.sqrt(np.where(order, 2, 1) / num_bins) * np.cos(np.pi * order * (np.arange(num_bins) + 0.5) / num_bins)
    return dct * (1 + lifter / 2 * np.sin(np.pi * order / lifter)) if lifter else dct
