"""Kaldi's data directories: `wav.scp`, and optionally `text`, `segments`, `utt2spk` and `spk2utt`."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from senone.corpus.corpus import Corpus, Recording, Utterance
from senone.errors import SenoneError
from senone.io.audio import AudioSource
from senone.io.effects import AlteredSource, Effects
from senone.io.tables import Location
from senone.io.text import read_keyed, split_words


def is_data_dir(folder: Path) -> bool:
    return (folder / "wav.scp").is_file()


def read_texts(path: Path) -> dict[str, str]:
    """A file of `utterance-id words...` lines."""
    return {key: text for key, (_, text) in read_keyed(path).items()}


def read_speakers(folder: Path) -> dict[str, str]:
    """The speaker of each utterance, from whichever of `utt2spk` and `spk2utt` there is."""
    speakers = {}
    if (path := folder / "utt2spk").exists():
        for key, (number, rest) in read_keyed(path).items():
            if len(fields := split_words(rest)) != 1:
                raise SenoneError("expected `utterance-id speaker-id`", path, number)
            speakers[key] = fields[0]
    elif (path := folder / "spk2utt").exists():
        for speaker, (number, rest) in read_keyed(path).items():
            for key in split_words(rest):
                if speakers.setdefault(key, speaker) != speaker:
                    raise SenoneError(f"{key} also belongs to speaker {speakers[key]}", path, number)
    return speakers


def read_segments(path: Path) -> dict[str, tuple[str, float, float | None, int | None]]:
    """The recording, start, end and channel of each utterance. An end of -1 means the recording's."""
    segments = {}
    for key, (number, rest) in read_keyed(path).items():
        try:
            recording, *numbers = split_words(rest)
            start, end = map(float, numbers[:2])
            channel = int(" ".join(numbers[2:])) if numbers[2:] else None
        except ValueError:
            expected = "expected `utterance-id recording-id start end`, with times such as 1.25"
            raise SenoneError(expected, path, number) from None
        if not (math.isfinite(start) and math.isfinite(end)):
            raise SenoneError("times must be finite", path, number)
        segments[key] = recording, start, None if end == -1 else end, channel
    return segments


def read_recordings(folder: Path, channel: int | None = None) -> dict[str, Recording]:
    recordings = {}
    for key, (number, entry) in read_keyed(folder / "wav.scp").items():
        if not entry:
            raise SenoneError(f"{key} has no file or command", folder / "wav.scp", number)
        place, effects = Effects.peeled(entry)
        kind = AudioSource if place == entry else partial(AlteredSource, effects=effects)
        recordings[key] = Recording(key, kind(_locate(place, folder), channel=channel))
    return recordings


def read_data_dir(folder: Path, channel: int | None = None) -> Corpus:
    """Any order of lines will do. An utterance with no speaker is its own speaker."""
    recordings = read_recordings(folder, channel)
    texts = read_texts(folder / "text") if (folder / "text").exists() else {}
    speakers = read_speakers(folder)
    if (folder / "segments").exists():
        segments = read_segments(folder / "segments")
    else:
        segments = {key: (key, 0.0, None, None) for key in recordings}

    utterances, skipped = [], {key: "has no audio" for key in texts if key not in segments}
    for key, (name, start, end, own_channel) in segments.items():
        if name not in recordings:
            skipped[key] = f"its recording {name} is not in wav.scp"
        elif start < 0 or (end is not None and end <= start):
            skipped[key] = f"its segment runs from {start:g} to {end} s"
        else:
            recording = recordings[name]
            if own_channel is not None:
                recording = Recording(name, replace(recording.source, channel=own_channel))
            utterances.append(Utterance(key, speakers.get(key, key), recording, texts.get(key), start, end))
    return Corpus(utterances, skipped)


def _locate(place: str, folder: Path) -> Location:
    """A relative path starts at the working directory, as in Kaldi, or failing that at the data directory."""
    if place.endswith("|"):
        return Location(place)
    location = Location.parse(place.strip("\"'"))
    path = Path(location.source)
    if path.is_absolute() or not (beside := folder / path).exists():
        return location
    if not path.exists():
        return location._replace(source=str(beside))
    if not path.samefile(beside):
        raise SenoneError(
            f"{path} could mean {path.absolute()} or {beside.absolute()}: give the whole path", folder / "wav.scp"
        )
    return location
