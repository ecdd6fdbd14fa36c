"""Choosing a model's language-model weight, insertion penalty and calibration on held-out training data."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from senone.corpus.corpus import Utterance, by_speaker
from senone.errors import UtteranceError
from senone.io.audio import Audio
from senone.lang.vocabulary import plain_words
from senone.lattice.lattice import Weights
from senone.lattice.scoring import errors_over, sweep
from senone.lattice.wer import Errors, confusions
from senone.recognize.calibration import CONFIG, Calibration
from senone.recognize.model import load
from senone.recognize.results import Word
from senone.recognize.runs import transcripts
from senone.runtime.progress import log
from senone.runtime.workers import Workers

_FACTORS = 1.25 ** np.arange(-3, 4)
_PENALTIES = 0.0, 0.5, 1.0
_LATTICE_BEAM = 8
_SPEEDS = 1, 0.85, 1.15


def _grid_errors(
    model: Path, held_out: Sequence[Utterance], workers: Workers, factors: Sequence[float], penalties: Sequence[float]
) -> dict[Weights, Errors]:
    decoder = load(model, keep_lattices=True, lattice_beam=_LATTICE_BEAM).decoder
    scales = [round(decoder.weights.acoustic_scale / factor, 4) for factor in factors]
    grid = [Weights(scale, penalty) for penalty in penalties for scale in scales]
    results = transcripts(decoder, held_out, workers)
    lattices = ((found.utterance.id, found.lattice) for found in results if found.lattice)
    references = {utterance.id: utterance.text or "" for utterance in held_out}
    heard = sweep(lattices, decoder.graph.words, grid, Workers())
    unheard = dict.fromkeys(references, "")
    return errors_over({weights: unheard | own for weights, own in heard.items()}, references, plain_words)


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


def judged(words: Sequence[Word], text: str) -> list[bool]:
    """Whether each of `words` is right, by their alignment to `text`."""
    owners = [(index, piece) for index, word in enumerate(words) for piece in plain_words(word.text) or [word.text]]
    kinds = (kind for kind, *_ in confusions(plain_words(text), [piece for _, piece in owners]) if kind != "deletion")
    wrong = {index for (index, _), kind in zip(owners, kinds, strict=True) if kind != "correct"}
    return [index not in wrong for index in range(len(words))]


def calibrate(model: Path, held_out: Sequence[Utterance], workers: Workers) -> None:
    """Fit the model's confidences, and store that in its folder.

    Held-out speech is easier than most, the more so if the language model has seen its text. So it is also played
    slower and faster.
    """
    decoder = load(model, confidence=True, calibrated=False).decoder

    def played(utterance: Utterance, speed: float) -> Audio:
        audio = utterance.audio()
        return Audio(audio.at(audio.rate / speed), audio.rate)

    def hear(task: tuple[list[Utterance], float]) -> list[tuple[list[Word], list[bool]]]:
        own, speed = task
        rows = []
        outcomes = decoder.acoustics.run([(partial(played, utterance, speed), decoder.job()) for utterance in own])
        for utterance, parts in zip(own, outcomes, strict=True):
            if not isinstance(parts, UtteranceError):
                words = [word for part in parts for word in part.transcript.words]
                rows.append((words, judged(words, utterance.text or "")))
        return rows

    tasks = product(by_speaker(held_out).values(), _SPEEDS)
    calibration = Calibration.fitted([row for rows in workers.map(hear, tasks) for row in rows])
    calibration.write(model / CONFIG, always=Calibration.model_fields)
