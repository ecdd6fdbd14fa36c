"""The stage that turns stored features into what a network is given, just as online recognition will."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from senone.gmm.ivectors import IvectorModel, periodic_ivectors
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack
from senone.training.dataset import Dataset, Item

_FRAMES_PER_TASK = 10_000


def speaker_runs(data: Dataset, most: int | None) -> list[list[Item]]:
    """Each speaker's utterances, cut into pseudo-speakers of at most `most`, for variety in the i-vectors."""
    return [run for items in data.speakers().values() for run in pack(items, lambda _: 1, most or len(items))]


def _ivectors(data: Dataset, model: IvectorModel, runs: list[list[Item]]) -> list[tuple[str, np.ndarray]]:
    done = []
    for run in runs:
        state = None
        for item in run:
            ivectors, state = periodic_ivectors(model, data.features[item.id], state)
            done.append((item.id, ivectors))
    return done


def extract_ivectors(
    data: Dataset, model: IvectorModel, runs: list[list[Item]], workers: Workers
) -> Iterator[tuple[str, np.ndarray]]:
    """Each utterance's online i-vectors. A speaker's state carries on through each of `runs`."""
    tasks = pack(runs, lambda run: sum(item.num_frames for item in run), _FRAMES_PER_TASK)
    with progress("i-vectors", len(tasks)) as advance:
        for done in workers.map(partial(_ivectors, data, model), tasks):
            yield from done
            advance(1)
