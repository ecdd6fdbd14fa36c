"""Choosing a model's language-model weight and insertion penalty on held-out training data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from senone.corpus.corpus import Utterance
from senone.lang.vocabulary import plain_words
from senone.lattice.lattice import Weights
from senone.lattice.scoring import errors_over, sweep
from senone.lattice.wer import Errors
from senone.recognize.model import load, transcripts
from senone.runtime.progress import log
from senone.runtime.workers import Workers

_FACTORS = 1.25 ** np.arange(-3, 4)
_PENALTIES = 0.0, 0.5, 1.0
_LATTICE_BEAM = 8


def _grid_errors(
    model: Path, held_out: Sequence[Utterance], workers: Workers, factors: Sequence[float], penalties: Sequence[float]
) -> dict[Weights, Errors]:
    decoder = load(model, keep_lattices=True, lattice_beam=_LATTICE_BEAM).decoder
    grid = [
        Weights(round(decoder.weights.acoustic_scale / factor, 4), cost) for cost in penalties for factor in factors
    ]
    lattices = (
        (found.utterance.id, found.lattice) for found in transcripts(decoder, held_out, workers) if found.lattice
    )
    references = {utterance.id: utterance.text or "" for utterance in held_out}
    heard = sweep(lattices, decoder.graph.words, grid, Workers())
    return errors_over(
        {point: dict.fromkeys(references, "") | own for point, own in heard.items()}, references, plain_words
    )


def held_out_errors(model: Path, held_out: Sequence[Utterance], workers: Workers) -> Errors:
    (errors,) = _grid_errors(model, held_out, workers, [1], [0]).values()
    return errors


def choose_weights(model: Path, held_out: Sequence[Utterance], workers: Workers) -> tuple[Weights, Errors]:
    """The best of some weights around the model's own, and the errors at them."""
    totals = _grid_errors(model, held_out, workers, _FACTORS.tolist(), _PENALTIES)
    counts = np.array([errors.total for errors in totals.values()], float).reshape(len(_PENALTIES), -1)
    # Counts on little data are noisy: neighbours vote too, and each step from the defaults must gain something.
    smoothed = np.array([np.convolve(np.pad(row, 1, "edge"), [0.25, 0.5, 0.25], "valid") for row in counts])
    penalty_steps, weight_steps = np.indices(counts.shape)
    steps = 2 * penalty_steps + np.abs(weight_steps - len(_FACTORS) // 2)
    best = list(totals)[int(np.argmin(smoothed + steps * max(0.5, 0.15 * counts.min() ** 0.5)))]
    chosen = 1 / best.acoustic_scale, best.insertion_penalty, totals[best].line()
    log.info("  LM weight %.2f, insertion penalty %g: held-out %s", *chosen)
    return best, totals[best]
