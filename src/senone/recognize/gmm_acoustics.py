"""Recognition with a GMM: CMVN over the speaker's utterances and, for a speaker-adapted model, two passes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from senone.errors import UtteranceError
from senone.features.cmvn import cmvn_stats
from senone.features.context import Transform
from senone.features.options import FeatureOptions
from senone.features.spectral import compute_features
from senone.gmm.model import GmmModel
from senone.gmm.transforms import MIN_FMLLR_FRAMES, Evidence, estimate_fmllr
from senone.recognize.acoustics import Acoustics, T, Task
from senone.search.scorers import gmm_scorer
from senone.search.search import Scorer

_SILENCE_KEPT = 40  # frames on each side of a sound


def _near_sounds(utterances: Collection[np.ndarray]) -> Iterator[np.ndarray]:
    """The frames of each that are loud, or close to some that are. The first feature is a frame's loudness."""
    loudness, width = np.concatenate([frames[:, 0] for frames in utterances]), 2 * _SILENCE_KEPT + 1
    halfway = (loudness.min() + loudness.max()) / 2
    for frames in utterances:
        loud_before = np.cumsum(np.pad(frames[:, 0] >= halfway, (_SILENCE_KEPT + 1, _SILENCE_KEPT)))
        yield frames[loud_before[width:] > loud_before[:-width]]


class GmmAcoustics(Acoustics):
    def __init__(
        self,
        model: GmmModel,
        features: FeatureOptions,
        silence_phones: Sequence[int],
        second_pass: Callable[[np.ndarray], Scorer] | None = None,
        passes: int = 1,
    ):
        """`passes` are of adaptation. `second_pass` then scores in place of the GMM: a network on top of it."""
        super().__init__(model.transitions, features)
        self.model, self._second_pass, self._passes = model, second_pass, passes
        self.trims_silence = False
        """Whether long silences are left out of the means. They are longer than any that the model was trained on."""
        self._weights = model.transitions.weights_of(silence_phones, 0)

    def run(self, tasks: Sequence[Task[T]]) -> Iterator[T | UtteranceError]:
        failed: dict[int, UtteranceError] = {}
        raw, durations = {}, {}
        for index, (read, _) in enumerate(tasks):
            try:
                audio = read()
                raw[index], durations[index] = compute_features(self.samples(audio), self.features), audio.duration
            except UtteranceError as error:
                failed[index] = error
        counted = _near_sounds(raw.values()) if self.trims_silence and raw else raw.values()
        stats = sum(map(cmvn_stats, counted), np.zeros(()))
        frames = {index: self.model.front_end.apply(values, stats) for index, values in raw.items()}
        transform, unadapted = self._fmllr(tasks, frames), self.model.unadapted or self.model.mixtures

        def search(index: int) -> T | UtteranceError:
            """Where the adapted model finds no path, the unadapted one still may."""
            tries = [(frames[index], unadapted)]
            if transform is not None:
                tries.insert(0, (Transform(unadapted.dim, transform).push(frames[index]), self.model.mixtures))
            for values, mixtures in tries:
                try:
                    scorer = self._second_pass(values) if self._second_pass else gmm_scorer(mixtures, values)
                    return tasks[index][1].search(scorer, durations[index])
                except UtteranceError as error:
                    failed[index] = error
            return failed[index]

        return (search(index) if index in frames else failed[index] for index in range(len(tasks)))

    def _fmllr(self, tasks: Sequence[Task[T]], frames: dict[int, np.ndarray]) -> np.ndarray | None:
        """None where the model is not one to adapt, or there is too little speech."""
        if not self.model.unadapted or sum(map(len, frames.values())) < MIN_FMLLR_FRAMES:
            return None
        transform, mixtures = None, self.model.unadapted
        for _ in range(self._passes):
            evidence = []
            for index, values in frames.items():
                with suppress(UtteranceError):
                    moved = values if transform is None else Transform(mixtures.dim, transform).push(values)
                    ids = tasks[index][1].rough_search(gmm_scorer(mixtures, moved)).alignment
                    evidence.append(Evidence(values, self.transitions.pdf[ids], self._weights[ids]))
            mixtures = self.model.mixtures
            if (transform := estimate_fmllr(mixtures, evidence, transform)) is None:
                break
        return transform
