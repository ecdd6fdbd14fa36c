"""What every kind of acoustic model does: take one speaker's utterances through a search each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from senone.errors import UtteranceError
from senone.features.options import FeatureOptions
from senone.hmm.transitions import TransitionModel
from senone.io.audio import Audio
from senone.lattice.paths import Path
from senone.runtime.progress import log
from senone.search.search import Scorer

T = TypeVar("T")
_ENOUGH_BANDWIDTH = 0.8  # of the model's: speech that was slowed to perturb it lacks a tenth, and is none the worse


class Job(NamedTuple, Generic[T]):
    """What is to be done with one utterance. Either function may call the scorer more than once."""

    search: Callable[[Scorer, float], T]
    """Decodes or aligns, given the audio's duration too."""
    rough_search: Callable[[Scorer], Path]
    """Finds a path that is good enough to adapt a model by."""


Task = tuple[Callable[[], Audio], Job[T]]


class Acoustics(ABC):
    is_live = False
    """Whether a recording is heard just as a live stream would be."""

    def __init__(self, transitions: TransitionModel, features: FeatureOptions, subsampling: int = 1):
        self.transitions, self.features = transitions, features
        self.frame_seconds = features.frame_seconds * subsampling
        self._warned = False

    def check_rate(self, rate: float) -> None:
        if rate / 2 < _ENOUGH_BANDWIDTH * self.features.top_freq and not self._warned:
            self._warned = True
            message = "audio at %d Hz lacks frequencies that the model listens to (up to %d Hz), so expect more errors"
            log.warning(message, rate, self.features.top_freq)

    def samples(self, audio: Audio) -> np.ndarray:
        self.check_rate(audio.rate)
        samples = audio.at(self.features.sample_frequency)
        if len(samples) < self.features.window_samples:
            raise UtteranceError(f"the audio is too short: {1000 * audio.duration:.0f} ms")
        return samples

    @abstractmethod
    def run(self, tasks: Sequence[Task[T]]) -> Iterator[T | UtteranceError]:
        """The outcome of each task, in order. All are of one speaker, and the model adapts to them."""
