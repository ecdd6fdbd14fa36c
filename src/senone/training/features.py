"""The stage from audio to stored features, with speed and volume perturbation."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError
from senone.features.options import FeatureOptions
from senone.features.spectral import utterance_features
from senone.io.compressed import compress
from senone.io.kaldi import Reader, Writer
from senone.io.tables import Table, ark_writer
from senone.io.text import read_keyed, write_lines
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack
from senone.training.dataset import Dataset, read_lengths, seed_of

_UTTERANCES_PER_TASK = 16
_VOLUMES = 0.125, 2.0


class Perturbation(NamedTuple):
    speed: float = 1.0
    random_volume: bool = False

    def name(self, original: str) -> str:
        """An utterance's or a speaker's id in this version, as in Kaldi."""
        return original if self.speed == 1 else f"sp{self.speed:g}-{original}"


class Extracted(NamedTuple):
    id: str
    frames: np.ndarray | UtteranceError
    duration: float = 0.0
    compressed: bytes = b""


def _extract(
    options: FeatureOptions, versions: Sequence[Perturbation], compressed: bool, utterances: list[Utterance]
) -> list[Extracted]:
    done = []
    for utterance in utterances:
        try:
            audio = utterance.audio()
            for version in versions:
                name = version.name(utterance.id)
                # Audio that is resampled to a lower rate and played at the old one is faster.
                samples = audio.at(options.sample_frequency / version.speed)
                if version.random_volume:
                    samples = samples * np.float32(np.random.default_rng(seed_of(name)).uniform(*_VOLUMES))
                frames = utterance_features(samples, options)
                done.append(
                    Extracted(name, frames, audio.duration / version.speed, compress(frames) if compressed else b"")
                )
        except UtteranceError as error:
            done.append(Extracted(utterance.id, error))
    return done


def extract_features(
    utterances: Sequence[Utterance],
    options: FeatureOptions,
    workers: Workers,
    versions: Sequence[Perturbation] = (Perturbation(),),
    compressed: bool = False,
) -> Iterator[Extracted]:
    tasks = pack(utterances, lambda _: 1, _UTTERANCES_PER_TASK)
    with progress("features", len(tasks)) as advance:
        for results in workers.map(partial(_extract, options, versions, compressed), tasks):
            yield from results
            advance(1)


def store_features(
    utterances: Sequence[Utterance],
    out: Path,
    options: FeatureOptions,
    workers: Workers,
    versions: Sequence[Perturbation] = (Perturbation(),),
) -> None:
    """Write `feats.ark`, `utt2num_frames`, and `skipped` with the reasons."""
    lengths, skipped = [], []
    with ark_writer(out / "feats.ark", Writer.array) as add:
        for name, frames, *_ in extract_features(utterances, options, workers, versions):
            if isinstance(frames, UtteranceError):
                skipped.append(f"{name} {frames}")
            else:
                add(name, frames)
                lengths.append(f"{name} {len(frames)}")
    write_lines(out / "utt2num_frames", lengths)
    write_lines(out / "skipped", dict.fromkeys(skipped))


def stored_features(folder: Path, speakers: dict[str, str]) -> Dataset:
    features = Table.from_ark(folder / "feats.ark", Reader.matrix, skip=Reader.stored_array)
    return Dataset.of(features, speakers, read_lengths(folder / "utt2num_frames"))


def read_skipped(folder: Path) -> dict[str, str]:
    return {name: reason for name, (_, reason) in read_keyed(folder / "skipped").items()}
