"""Cepstral mean and variance normalisation, from known statistics or online.

Statistics are Kaldi's float64 [2, dim + 1]: the sums and the count in row 0, the sums of squares in row 1.
"""

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.io.files import StrPath
from senone.options import Options
from senone.runtime.jit import kernel

_VARIANCE_FLOOR = 1e-20


class CmvnOptions(Options):
    norm_means: bool = True
    norm_vars: bool = False


class OnlineCmvnOptions(CmvnOptions):
    cmn_window: int = Field(600, ge=1)
    speaker_frames: int = Field(600, ge=0)
    global_frames: int = Field(200, ge=0)


def cmvn_stats(frames: np.ndarray) -> np.ndarray:
    stats = np.zeros((2, frames.shape[1] + 1))
    values = frames.astype(np.float64)
    stats[0, :-1], stats[1, :-1] = values.sum(axis=0), np.einsum("td,td->d", values, values)
    stats[0, -1] = len(frames)
    return stats


def check_stats(stats: np.ndarray, dim: int, path: StrPath | None = None) -> None:
    if stats.shape != (2, dim + 1):
        raise SenoneError(f"CMVN statistics of shape {stats.shape} don't fit features of dimension {dim}", path)
    if not stats[0, -1] > 0:
        raise SenoneError("the CMVN statistics count no frames", path)


class Cmvn:
    """Normalises by statistics that are known beforehand, usually the speaker's."""

    def __init__(self, stats: np.ndarray, options: CmvnOptions):
        mean, square = stats[:, :-1] / stats[0, -1]
        self._mean = (mean if options.norm_means else np.zeros_like(mean)).astype(np.float32)
        self._scale = None
        if options.norm_vars:
            self._scale = (np.maximum(square - mean**2, _VARIANCE_FLOOR) ** -0.5).astype(np.float32)

    def push(self, block: np.ndarray) -> np.ndarray:
        return block - self._mean if self._scale is None else (block - self._mean) * self._scale

    def finish(self) -> np.ndarray:
        return np.empty((0, len(self._mean)), np.float32)


class OnlineCmvn:
    """Normalises each frame by the window that ends with it.

    Until the window is full, the speaker's earlier utterances and then the global statistics stand in for the
    frames that it lacks.
    """

    def __init__(self, global_stats: np.ndarray, options: OnlineCmvnOptions, speaker: np.ndarray | None = None):
        self._options, self._global = options, global_stats
        self._speaker = np.zeros_like(global_stats) if speaker is None else speaker
        self._window = np.zeros_like(global_stats)
        self._recent = np.empty((0, global_stats.shape[1] - 1), np.float32)
        self.speaker_stats = self._speaker.copy()
        """The speaker's statistics with this utterance's frames so far: the start of the next utterance."""

    def push(self, block: np.ndarray) -> np.ndarray:
        options = self._options
        frames = np.concatenate([self._recent, block], dtype=np.float32)
        self._recent = frames[-options.cmn_window :]
        out = np.empty(block.shape, np.float32)
        limits = options.cmn_window, options.speaker_frames, options.global_frames
        priors = self._speaker, self._global
        _slide(frames, self._window, self.speaker_stats, priors, limits, options.norm_vars, out)
        return out if options.norm_means else block

    def finish(self) -> np.ndarray:
        return self._recent[:0]


@kernel
def _slide(
    frames: np.ndarray,
    window: np.ndarray,
    total: np.ndarray,
    priors: tuple[np.ndarray, np.ndarray],
    limits: tuple[int, int, int],
    norm_vars: bool,
    out: np.ndarray,
) -> None:
    speaker, everyone = priors
    size, most_speaker, most_global = limits
    dim, first = frames.shape[1], len(frames) - len(out)
    for t in range(first, len(frames)):
        for d in range(dim):
            new = np.float64(frames[t, d])
            old = np.float64(frames[t - size, d]) if t >= size else 0.0
            window[0, d] += new - old
            window[1, d] += new * new - old * old
            total[0, d] += new
            total[1, d] += new * new
        total[0, dim] += 1
        own = min(t + 1, size)
        borrowed = min(size - own, most_speaker, speaker[0, dim])
        general = min(size - own - borrowed, most_global)
        share = 1 / (own + borrowed + general)
        speaker_share = share * borrowed / speaker[0, dim] if borrowed > 0 else 0.0
        global_share = share * general / everyone[0, dim]
        for d in range(dim):
            mean = share * window[0, d] + speaker_share * speaker[0, d] + global_share * everyone[0, d]
            value = frames[t, d] - mean
            if norm_vars:
                square = share * window[1, d] + speaker_share * speaker[1, d] + global_share * everyone[1, d]
                value /= np.sqrt(max(square - mean * mean, _VARIANCE_FLOOR))
            out[t - first, d] = value
