"""The stage from audio to stored features, with speed and volume perturbation."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from senone.corpus.corpus import Utterance
from senone.errors import UtteranceError
from senone.features.options import FeatureOptions
from senone.features.spectral import utterance_features
from senone.io.audio import Audio
from senone.io.kaldi import Reader, Writer
from senone.io.tables import Table, archived
from senone.io.text import write_lines
from senone.runtime.progress import progress
from senone.runtime.workers import Workers, pack
from senone.training.checkpoints import write_in_parts
from senone.training.dataset import Dataset, read_lengths, seed_of, write_skipped

VOLUMES = 0.125, 2.0
_UTTERANCES_PER_TASK = 16
_UTTERANCES_PER_NOISE, _NOISE_SECONDS = 12, (1, 5)


class Perturbation(NamedTuple):
    speed: float = 1.0
    """Changes pitch, formants and tempo together."""
    random_volume: bool = False
    tempo: float = 1.0
    """Changes the tempo alone, through the frame shift."""
    setting: Literal["own", "degraded", "noise"] = "own"
    """The recording as it is; in a made-up room; or replaced by noise, for one utterance in many."""

    def name(self, original: str) -> str:
        """An utterance's or a speaker's id in this version, as in Kaldi."""
        if self.setting == "noise":
            return f"noise-{original}"
        return original if self.speed == 1 else f"sp{self.speed:g}-{original}"

    def applies_to(self, utterance: str) -> bool:
        return self.setting != "noise" or seed_of(utterance) % _UTTERANCES_PER_NOISE == 0

    def frames(self, audio: Audio, name: str, options: FeatureOptions) -> np.ndarray:
        # Audio that is resampled to a lower rate and played at the old one is faster.
        rate, rng = options.sample_frequency, np.random.default_rng(seed_of(name))
        samples = audio.at(rate / self.speed)
        if self.random_volume:
            samples = samples * np.float32(rng.uniform(*VOLUMES))
        if self.setting != "own":
            from senone.features.degrading import degraded, noise_alone  # SciPy is slow to import

            length = min(len(samples), int(rate * rng.uniform(*_NOISE_SECONDS)))
            samples = noise_alone(length, rate, rng) if self.setting == "noise" else degraded(samples, rate, rng)
        paced = options if self.tempo == 1 else options.but(frame_shift=options.frame_shift * self.tempo)
        return utterance_features(samples, paced)


class Extracted(NamedTuple):
    id: str
    stored: bytes | UtteranceError
    """The frames, as an archive holds them."""
    num_frames: int = 0
    duration: float = 0.0


def _extract(
    options: FeatureOptions, versions: Sequence[Perturbation], compressed: bool, utterances: list[Utterance]
) -> list[Extracted]:
    done = []
    for utterance in utterances:
        try:
            audio = utterance.audio()
            for version in (version for version in versions if version.applies_to(utterance.id)):
                name = version.name(utterance.id)
                frames = version.frames(audio, name, options)
                stored = (Writer.compressed if compressed else Writer.array)(Writer(), frames).parts[1:]
                done.append(Extracted(name, b"".join(stored), len(frames), audio.duration / version.speed))
        except UtteranceError as error:
            done.append(Extracted(utterance.id, error))
    return done


def _tasks(utterances: Sequence[Utterance]) -> list[list[Utterance]]:
    return pack(utterances, lambda _: 1, _UTTERANCES_PER_TASK)


def extract_features(
    utterances: Sequence[Utterance], options: FeatureOptions, workers: Workers, compressed: bool
) -> Iterator[Extracted]:
    tasks = _tasks(utterances)
    with progress("features", len(tasks)) as advance:
        for results in workers.map(partial(_extract, options, [Perturbation()], compressed), tasks):
            yield from results
            advance(1)


def store_features(
    utterances: Sequence[Utterance],
    out: Path,
    options: FeatureOptions,
    workers: Workers,
    versions: Sequence[Perturbation] = (Perturbation(),),
    compressed: bool = False,
) -> None:
    """Write `feats.ark`, `utt2num_frames`, and `skipped` with the reasons. It resumes."""

    def part(task: list[Utterance]) -> tuple[bytes, dict[str, int | str]]:
        done = _extract(options, versions, compressed, task)
        content = archived(((each.id, each.stored) for each in done if isinstance(each.stored, bytes)), Writer.raw)
        return content, {e.id: e.num_frames if isinstance(e.stored, bytes) else str(e.stored) for e in done}

    def has_failures(note: dict[str, int | str]) -> bool:
        """The fault may be the worker's: a disk that it lacks, or a program."""
        return any(isinstance(outcome, str) for outcome in note.values())

    notes = write_in_parts(out / "feats.ark", part, _tasks(utterances), workers, "features", has_failures)
    outcomes = {name: outcome for note in notes for name, outcome in note.items()}
    write_lines(out / "utt2num_frames", (f"{name} {n}" for name, n in outcomes.items() if isinstance(n, int)))
    write_skipped(out, {name: reason for name, reason in outcomes.items() if isinstance(reason, str)})


def stored_features(folder: Path, speakers: dict[str, str]) -> Dataset:
    features = Table.from_ark(folder / "feats.ark", Reader.matrix, skip=Reader.skip_array)
    return Dataset.of(features, speakers, read_lengths(folder / "utt2num_frames"))
