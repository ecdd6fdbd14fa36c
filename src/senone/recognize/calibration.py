"""From a word's posterior in its lattice to the probability that it is right.

A lattice lacks the paths that were pruned, so its posteriors are too high, and most of all where the speech is hard.
The posteriors of the words nearby show how hard that is. With three numbers, little data is enough, and what is learnt
on easy speech holds on other speech.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from senone.options import Options
from senone.recognize.results import DIGITS, Transcript, Word

CONFIG = "conf/confidence.conf"

_SUREST = 0.999
_REACH, _USUAL_POSTERIOR, _USUAL_WORDS = 10, 0.85, 3  # a few usual words steady the mean of a short utterance
_UNKNOWN = "<unk>", "[unk]"
_PULL, _STEPS = 5, 30  # of the defaults, on a fit


class Calibration(Options):
    """A logistic model. The defaults suit chain models."""

    offset: float = 0
    own: float = 0.66
    """The weight of the word's own log odds."""
    nearby: float = 5.8
    """The weight of the mean posterior nearby, less the usual one."""

    def applied(self, transcript: Transcript) -> Transcript:
        """The mark of an unknown word is never the word that was said."""
        words = transcript.words
        sure = (_sigmoid(_evidence(words) @ list(dict(self).values())) * _is_known(words)).round(DIGITS).tolist()
        return replace(transcript, words=tuple(replace(w, confidence=p) for w, p in zip(words, sure, strict=True)))

    @classmethod
    def fitted(cls, utterances: Sequence[tuple[Sequence[Word], Sequence[bool]]]) -> Self:
        """To words with their posteriors, and whether each is right. The fewer they are, the nearer the defaults."""
        weights = prior = np.array(list(dict(cls()).values()), float)
        rows = (np.column_stack([_evidence(words), right])[_is_known(words)] for words, right in utterances)
        table = np.vstack([np.empty((0, len(prior) + 1)), *rows])
        x, y = table[:, :-1], table[:, -1]
        pull = np.diag(_PULL * np.array([1, 3, 0.1]) ** 2)  # by how far each kind of evidence ranges
        for _ in range(_STEPS):
            p = _sigmoid(x @ weights)
            step = np.linalg.solve(x.T * (p * (1 - p)) @ x + pull, x.T @ (y - p) - pull @ (weights - prior))
            weights = weights + step / max(1, np.abs(x @ step).max(initial=0))  # Newton's whole step can overshoot
        return cls(**dict(zip(cls.model_fields, weights.round(3).tolist(), strict=True)))


def calibration_error(confidences: Sequence[float], right: Sequence[bool], bins: int = 10) -> float:
    """The expected calibration error: the gap between confidence and accuracy, averaged over bins of equal width."""
    sure = np.array(confidences)
    return float(np.abs(np.bincount((sure * bins).astype(int).clip(max=bins - 1), sure - right)).sum() / len(sure))


def _evidence(words: Sequence[Word]) -> np.ndarray:
    posteriors, places = np.array([word.confidence for word in words], float), np.arange(len(words))
    sums = np.r_[0, posteriors.cumsum()]
    first = (places - _REACH).clip(0)
    end = (places + _REACH + 1).clip(0, len(words))
    nearby = (sums[end] - sums[first] - _USUAL_POSTERIOR * (end - first)) / (end - first + _USUAL_WORDS)
    own = posteriors.clip(1 - _SUREST, _SUREST)
    return np.column_stack([np.ones(len(words)), np.log(own / (1 - own)), nearby])


def _is_known(words: Sequence[Word]) -> np.ndarray:
    return np.array([word.text.lower() not in _UNKNOWN for word in words], bool)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)
