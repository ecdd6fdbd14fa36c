"""A run of utterances with its frames and alignment: all that one task of GMM training needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from senone.gmm.front_end import FrontEnd
from senone.training.dataset import Dataset, Item


@dataclass(frozen=True)
class Shard:
    """Its arrays are in scratch files that never change, and count as memory only while a task uses them."""

    data: Dataset
    first: int
    """The place of its first frame in the corpus."""
    frames_file: Path | None = None
    alignment_file: Path | None = None
    """That of the whole corpus."""

    def spans(self) -> Iterator[tuple[Item, slice]]:
        ends = accumulate(item.num_frames for item in self.data.items)
        return ((item, slice(end - item.num_frames, end)) for item, end in zip(self.data.items, ends, strict=True))

    def speakers(self) -> dict[str, slice]:
        spans: dict[str, slice] = {}
        for item, span in self.spans():
            spans[item.speaker] = slice(spans.get(item.speaker, span).start, span.stop)
        return spans

    def frames(self) -> np.ndarray:
        assert self.frames_file
        return np.asarray(np.memmap(self.frames_file, np.float32, "c")).reshape(self.data.num_frames, -1)

    def utterances(self) -> list[np.ndarray]:
        """The frames of each."""
        frames = self.frames()
        return [frames[span] for _, span in self.spans()]

    def alignment(self) -> np.ndarray:
        """0 for the frames of an utterance that has none."""
        assert self.alignment_file
        return np.fromfile(self.alignment_file, np.int32, self.data.num_frames, offset=4 * self.first)

    def aligned(self) -> Iterator[tuple[Item, slice, np.ndarray]]:
        ids = self.alignment()
        return ((item, span, ids[span]) for item, span in self.spans() if ids[span.start])

    def unadapted(self, front_end: FrontEnd) -> Iterator[np.ndarray]:
        """Each utterance's frames before fMLLR."""
        return (front_end.apply(self.data.features[item.id], self.data.cmvn[item.speaker]) for item in self.data.items)
