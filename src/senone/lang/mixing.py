"""Linear interpolation of models that share a vocabulary, folded into one back-off model.

An n-gram that any model lists gets the weighted sum of the probabilities that the models give it, exactly. The others
back off, with weights that make each distribution sum to 1.
"""

from collections.abc import Sequence

import numpy as np

from senone.lang.ngram import NgramModel, Ngrams, from_logs, to_logs
from senone.runtime.workers import Workers

_MOST_ITERATIONS, _SETTLED = 1000, 1e-6


def mix(models: Sequence[NgramModel], weights: Sequence[float], workers: Workers | None = None) -> NgramModel:
    """`weights` sum to 1. A model gives nothing to a word that it lacks."""
    used = [(model, weight) for model, weight in zip(models, weights, strict=True) if weight > 0]
    listed = [
        Ngrams.blank(np.concatenate([model.orders[n].words for model, _ in used if n < len(model.orders)]))
        for n in range(max(len(model.orders) for model, _ in used))
    ]
    mixture = NgramModel.of(models[0].vocabulary, listed)

    def fill(ngrams: Ngrams) -> None:
        shares = (weight * from_logs(model.log_probs(ngrams.words)) for model, weight in used)
        ngrams.log_probs[:] = to_logs(sum(shares, np.zeros(1)))

    list((workers or Workers()).map(fill, mixture.orders))
    return mixture.normalised()


def fit_weights(log_probs: np.ndarray) -> np.ndarray:
    """The weights under which some text is likeliest, by EM, from each model's `log_probs` [models, words] of it."""
    best = log_probs.max(axis=0)
    likelihoods = from_logs(log_probs[:, best > -np.inf] - best[best > -np.inf])
    weights = np.full(len(log_probs), 1 / len(log_probs))
    for _ in range(_MOST_ITERATIONS):
        before, weights = weights, weights * (likelihoods / (weights @ likelihoods)).mean(axis=1)
        if np.abs(weights - before).max() < _SETTLED:
            break
    return weights
