"""The stage that turns stored features into what a network is given, just as online recognition will."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from senone.features.cmvn import OnlineCmvn
from senone.gmm.ivectors import IvectorModel, periodic_ivectors
from senone.io.compressed import compress
from senone.io.kaldi import Reader, Writer
from senone.io.tables import Table, write_ark
from senone.io.text import read_integer, write_lines
from senone.recognize.online_setup import OnlineSetup
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack
from senone.training.chain_examples import Inputs
from senone.training.dataset import Dataset, Item

_FRAMES_PER_TASK = 10_000
_PSEUDO_SPEAKER_UTTERANCES = 2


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


def store_inputs(data: Dataset, setup: OnlineSetup, out: Path, workers: Workers) -> None:
    """Features after any online CMVN, and any i-vectors. Short pseudo-speakers teach it to do with little history."""
    runs = speaker_runs(data, _PSEUDO_SPEAKER_UTTERANCES)
    if model := setup.ivectors:
        write_ark(out / "ivectors.ark", extract_ivectors(data, model, runs, workers), Writer.compressed)
        write_lines(out / "ivector_period", [str(model.options.ivector_period)])

    def normalised(items: list[Item]) -> list[tuple[str, bytes]]:
        done, speaker = [], None
        for item in items:
            frames = data.features[item.id]
            if setup.cmvn:
                frames = (cmvn := OnlineCmvn(*setup.cmvn, speaker)).push(frames)
                speaker = cmvn.speaker_stats
            done.append((item.id, compress(frames)))
        return done

    write_ark(out / "feats.ark", (entry for done in workers.map(normalised, runs) for entry in done), Writer.raw)


def stored_inputs(folder: Path) -> Inputs:
    def table(name: str) -> Table[np.ndarray]:
        return Table.from_ark(folder / name, Reader.stored_array, skip=Reader.skip_array)

    if not (folder / "ivectors.ark").exists():
        return Inputs(table("feats.ark"))
    return Inputs(table("feats.ark"), table("ivectors.ark"), read_integer(folder / "ivector_period"))
