"""Choosing a model's language-model weight on held-out training data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from senone.corpus.corpus import Utterance
from senone.lang.vocabulary import plain_words
from senone.lattice.wer import Errors
from senone.recognize.acoustics import Found
from senone.recognize.engines import Decoder, Job
from senone.recognize.model import load, process
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.search import search
from senone.search.search import Scorer, Search

_FACTORS = 1.25 ** np.arange(-2, 3)


class _Recorder(Search):
    """Only keeps the scores that it is given. senone's own models never ask a search what it has found so far."""

    def __init__(self, decoder: Decoder):
        super().__init__(decoder.graph, decoder.options)
        self.blocks: list[np.ndarray] = []

    def advance(self, scores: np.ndarray) -> None:
        self.blocks.append(scores)

    def reachable_pdfs(self, frames: int) -> np.ndarray:
        return np.ones(self.graph.num_pdfs, bool)


class _Sweep:
    """An engine that searches each utterance's scores at every weight, and notes the errors."""

    verb = "choosing the LM weight"

    def __init__(self, decoder: Decoder, factors: np.ndarray):
        self.decoder, self.acoustics = decoder, decoder.acoustics
        self.scales = decoder.options.acoustic_scale / factors
        self.errors: list[list[Errors]] = []

    def job(self, text: str | None) -> Job:
        decoder, row = self.decoder, [Errors()] * len(self.scales)
        self.errors.append(row)

        def sweep(scorer: Scorer) -> search.Path:
            scorer(recorder := _Recorder(decoder))
            scores = np.concatenate([block for block in recorder.blocks if len(block)])
            settings = (decoder.options.but(acoustic_scale=scale) for scale in self.scales)
            paths = [decoder.best_path(lambda search: search.advance(scores), options) for options in settings]
            heard = (plain_words(decoder.transcript(Found(path, np.inf)).text) for path in paths)
            row[:] = (Errors.between(plain_words(text or ""), words) for words in heard)
            return paths[len(paths) // 2]

        return decoder.job(text)._replace(search=sweep)


def _sweep(
    model: Path, held_out: Sequence[Utterance], workers: Workers, factors: np.ndarray
) -> tuple[np.ndarray, list[Errors]]:
    sweep = _Sweep(load(model).decoder, factors)
    list(process(sweep, held_out, workers))
    return sweep.scales, [sum(column, Errors()) for column in zip(*sweep.errors, strict=True)]


def held_out_errors(model: Path, held_out: Sequence[Utterance], workers: Workers) -> Errors:
    return _sweep(model, held_out, workers, np.ones(1))[1][0]


def choose_acoustic_scale(model: Path, held_out: Sequence[Utterance], workers: Workers) -> tuple[float, Errors]:
    """The best of some scales around the model's own, and the errors at it. The LM's weight is its inverse."""
    scales, totals = _sweep(model, held_out, workers, _FACTORS)
    counts = np.array([errors.total for errors in totals], float)
    # Counts on little data are noisy: neighbours vote too, and a step from the middle must gain half an error.
    smoothed = np.convolve(np.pad(counts, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    best = int(np.argmin(smoothed + 0.5 * np.abs(np.arange(len(counts)) - len(counts) // 2)))
    log.info("  LM weight %.2f: held-out %s", 1 / scales[best], totals[best].line())
    return round(float(scales[best]), 4), totals[best]
