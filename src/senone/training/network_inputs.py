"""The stage that turns stored features into what a network is given, just as online recognition will."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from senone.features.cmvn import OnlineCmvn
from senone.gmm.ivectors import IvectorModel, periodic_ivectors
from senone.io.kaldi import Reader, Writer
from senone.io.tables import Table, archived
from senone.io.text import read_integer, write_lines
from senone.recognize.online_setup import OnlineSetup
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack
from senone.training.chain_examples import Inputs
from senone.training.checkpoints import write_in_parts
from senone.training.dataset import Dataset

_FRAMES_PER_TASK = 10_000
_PSEUDO_SPEAKER_UTTERANCES = 2


def _speaker_runs(data: Dataset, most: int | None) -> list[list[Dataset]]:
    """Tasks of runs. A run is a speaker's utterances, or at most `most` of them, for variety in the i-vectors."""
    runs = [run for items in data.speakers().values() for run in pack(items, lambda _: 1, most or len(items))]
    return pack(list(map(data.part, runs)), lambda run: run.num_frames, _FRAMES_PER_TASK)


def _ivectors(model: IvectorModel, runs: list[Dataset]) -> list[tuple[str, np.ndarray]]:
    done = []
    for run in runs:
        state = None
        for item in run.items:
            ivectors, state = periodic_ivectors(model, run.features[item.id], state)
            done.append((item.id, ivectors))
    return done


def extract_ivectors(data: Dataset, model: IvectorModel, workers: Workers) -> Iterator[tuple[str, np.ndarray]]:
    """Each utterance's online i-vectors. A speaker's state carries on."""
    tasks = _speaker_runs(data, None)
    with progress("i-vectors", len(tasks)) as advance:
        for done in workers.map(partial(_ivectors, model), tasks):
            yield from done
            advance(1)


def store_inputs(data: Dataset, setup: OnlineSetup, out: Path, workers: Workers) -> None:
    """Features after any online CMVN, and any i-vectors. Short pseudo-speakers teach a network to need little past."""
    tasks, settings = _speaker_runs(data, _PSEUDO_SPEAKER_UTTERANCES), setup.cmvn

    def normalised(runs: list[Dataset]) -> Iterator[tuple[str, np.ndarray]]:
        for run in runs:
            speaker = None
            for item in run.items:
                frames = run.features[item.id]
                if settings:
                    cmvn = OnlineCmvn(*settings, speaker)
                    frames = cmvn.push(frames)
                    speaker = cmvn.speaker_stats
                yield item.id, frames

    def store(name: str, entries: Callable[[list[Dataset]], Iterable[tuple[str, np.ndarray]]], title: str) -> None:
        write_in_parts(out / name, lambda runs: (archived(entries(runs), Writer.compressed), 0), tasks, workers, title)

    if model := setup.ivectors:
        store("ivectors.ark", partial(_ivectors, model), "i-vectors")
        write_lines(out / "ivector_period", [str(model.options.ivector_period)])
    store("feats.ark", normalised, "inputs")


def stored_inputs(folder: Path) -> Inputs:
    def table(name: str) -> Table[np.ndarray]:
        return Table.from_ark(folder / name, Reader.stored_array, skip=Reader.skip_array)

    if not (folder / "ivectors.ark").exists():
        return Inputs(table("feats.ark"))
    return Inputs(table("feats.ark"), table("ivectors.ark"), read_integer(folder / "ivector_period"))
