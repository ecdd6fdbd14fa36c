"""The background model: how likely a frame is as any speech at all, which is what a transcript has to beat.

A frame's *margin* is its log-likelihood on a path less that in the background. It is well above 0 where the right
phones are aligned, and below 0 where the wrong ones are, whatever the language and however loud the recording.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from senone.gmm.estimation import posteriors
from senone.gmm.mixtures import Mixtures
from senone.hmm.transitions import TransitionModel
from senone.runtime.jit import summing_kernel
from senone.search.search import Listener, Scorer

_BELOW_BEST = 6.0  # for a network, which scores every pdf, the background is just this far below the best of them


class GmmBackground:
    """One mixture, with a Gaussian for each state of each phone: a hundredth of the work of scoring every pdf."""

    def __init__(self, mixtures: Mixtures, groups: np.ndarray):
        self._mixtures, means = mixtures, mixtures.means
        moments = np.column_stack([np.ones(len(means)), means, means**2 + mixtures.variances])
        members = (groups == np.unique(groups)[:, None]).astype(float)
        sums = members @ np.add.reduceat(mixtures.weights[:, None] * moments, mixtures.offsets[:-1])
        counts = sums[:, 0].clip(1e-10)
        means, squares = np.hsplit(sums[:, 1:] / counts[:, None], 2)
        self.alone = Mixtures(np.array([0, len(sums)]), counts / counts.sum(), means, (squares - means**2).clip(1e-6))

    @cached_property
    def as_last_pdf(self) -> Mixtures:
        """The model's mixtures, and then this one."""
        model, own = self._mixtures, self.alone
        return Mixtures(
            np.append(model.offsets, model.offsets[-1] + len(own.weights)),
            np.concatenate([model.weights, own.weights]),
            np.concatenate([model.means, own.means]),
            np.concatenate([model.variances, own.variances]),
        )


def phone_states(model: TransitionModel, names: Sequence[str]) -> np.ndarray:
    """A number for each pdf, which those share that are of one HMM state of one phone. `names` are by phone."""
    sounds = np.unique([name.rstrip("0123456789") or name for name in names], return_inverse=True)[1]
    groups = np.zeros(model.num_pdfs, np.int64)
    groups[model.pdf[1:]] = sounds[model.phone[1:]] * model.classes.shape[1] + model.hmm_state[1:]
    return groups


class Frames:
    """What an acoustic model would feed a search, kept for several, with the background as one more pdf."""

    def __init__(self, scorer: Scorer, backgrounds: dict[Mixtures, GmmBackground], gain: float = 1):
        """`gain` brings a network's scores to the scale of a GMM's, which is that of the margins."""
        self._gain = np.float32(gain)
        self.num_frames, self._blocks, self._backgrounds = 0, list[np.ndarray](), backgrounds
        self._mixtures: Mixtures | None = None
        scorer(self)
        self._values = np.concatenate(self._blocks)
        self._blocks.clear()

    def advance(self, block: np.ndarray, mixtures: Mixtures | None = None) -> None:
        if mixtures is None:
            block = np.hstack([block, block.max(axis=1, keepdims=True) - _BELOW_BEST / self._gain])
        self._blocks.append(block)
        self.num_frames, self._mixtures = self.num_frames + len(block), mixtures

    def recent_alignment(self, frames: int) -> np.ndarray:
        return np.empty(0, np.int32)

    def feed(self, search: Listener, with_background: bool = False) -> None:
        mixtures = self._mixtures
        if mixtures and with_background:
            mixtures = self._backgrounds[mixtures].as_last_pdf
        search.advance(self._values, mixtures)

    def level_out(self, reach: int) -> None:
        """Take each frame's mean from those near it, so that music or another voice shifts no others."""
        sums, places = np.cumsum(self._values, axis=0, dtype=float), np.arange(len(self._values))
        first, last = (places - reach).clip(0), (places + reach).clip(max=places[-1])
        self._values -= (sums[last] - sums[first]) / (last - first).clip(1)[:, None]

    @cached_property
    def _background(self) -> np.ndarray:
        mixtures = self._mixtures
        return (self._backgrounds[mixtures].alone.score(self._values) if mixtures else self._values)[:, -1]

    def margins(self, pdfs: np.ndarray) -> np.ndarray:
        """Of a path that has these pdfs."""
        if not (mixtures := self._mixtures):
            return self._gain * (self._values[np.arange(len(pdfs)), pdfs] - self._background)
        scores = self._background.copy()
        _score_path(self._values, pdfs, mixtures.offsets, mixtures.constants, mixtures.linear, scores)
        return scores - self._background


@summing_kernel
def _score_path(
    frames: np.ndarray,
    pdfs: np.ndarray,
    offsets: np.ndarray,
    constants: np.ndarray,
    linear: np.ndarray,
    out: np.ndarray,
) -> None:
    """Frames whose pdf the mixtures lack are left as they are."""
    powers, shares = np.empty(linear.shape[1], np.float32), np.empty(len(constants), np.float32)
    for t in range(len(pdfs)):
        if pdfs[t] < len(offsets) - 1:
            begin, end = offsets[pdfs[t]], offsets[pdfs[t] + 1]
            out[t] = posteriors(frames[t], constants[begin:end], linear[begin:end], powers, shares)
