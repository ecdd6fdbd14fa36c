"""Recognition with a GMM: CMVN over the speaker's utterances and, for a speaker-adapted model, two passes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from senone.errors import UtteranceError
from senone.features.cmvn import cmvn_stats
from senone.features.context import Transform
from senone.features.options import FeatureOptions
from senone.features.spectral import compute_features
from senone.gmm.model import GmmModel
from senone.gmm.transforms import MIN_FMLLR_FRAMES, TransformStats, compose_affine
from senone.recognize.acoustics import Acoustics, Found, Outcome, Task
from senone.search.scorers import gmm_scorer
from senone.search.search import Path, Scorer

_FMLLR_ROUNDS = 2


class GmmAcoustics(Acoustics):
    def __init__(
        self,
        model: GmmModel,
        features: FeatureOptions,
        silence_phones: Sequence[int],
        second_pass: Callable[[np.ndarray], Scorer] | None = None,
    ):
        """`second_pass` scores the adapted frames in place of the GMM: it is how a network sits on top of one."""
        super().__init__(model.transitions, features)
        self.model, self._second_pass = model, second_pass
        self._weights = model.transitions.weights_of(silence_phones, 0)

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        model = self.model
        failed: dict[int, UtteranceError] = {}
        raw, durations = {}, {}
        for index, task in enumerate(tasks):
            try:
                audio = task.audio()
                raw[index], durations[index] = (
                    compute_features(self.samples(audio), self.features),
                    audio.duration,
                )
            except UtteranceError as error:
                failed[index] = error
        stats = sum(map(cmvn_stats, raw.values()), np.zeros(()))
        frames = {index: model.front_end.apply(values, stats) for index, values in raw.items()}
        paths: dict[int, Path] = {}

        def search_all(scorer_of: Callable[[np.ndarray], Scorer], rough: bool = False) -> None:
            for index, values in frames.items():
                try:
                    paths[index] = (tasks[index].rough_search if rough else tasks[index].search)(scorer_of(values))
                except UtteranceError as error:
                    failed[index] = error

        mixtures = model.unadapted or model.mixtures
        if model.unadapted and sum(map(len, frames.values())) >= MIN_FMLLR_FRAMES:
            search_all(partial(gmm_scorer, mixtures), rough=True)
            if (transform := self._fmllr(frames, paths)) is not None:
                frames = {index: Transform(mixtures.dim, transform).push(values) for index, values in frames.items()}
                mixtures = model.mixtures
        search_all(self._second_pass or partial(gmm_scorer, mixtures))
        return (Found(paths[i], durations[i]) if i in paths else failed[i] for i in range(len(tasks)))

    def _fmllr(self, frames: dict[int, np.ndarray], paths: dict[int, Path]) -> np.ndarray | None:
        """None where there is too little speech for one. Each round takes its posteriors from the round before."""
        mixtures, transform = (
            self.model.mixtures,
            np.eye(self.model.mixtures.dim, self.model.mixtures.dim + 1),
        )
        for _ in range(_FMLLR_ROUNDS):
            stats, moved = TransformStats.empty(mixtures.dim), Transform(mixtures.dim, transform)
            for index, (alignment, *_) in paths.items():
                stats.add(
                    mixtures,
                    moved.push(frames[index]),
                    self.transitions.pdf[alignment],
                    self._weights[alignment],
                )
            if (step := stats.fmllr()) is None:
                return None
            transform = compose_affine(step, transform)
        return transform
