"""Steps that make a data directory of changed audio, or of any corpus. No audio is written."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from senone.corpus.data_dir import read_recordings
from senone.corpus.data_tables import BY_RECORDING, DataTables, Rows
from senone.corpus.reading import read_corpus
from senone.errors import SenoneError
from senone.io.effects import AlteredSource, Effects
from senone.io.files import require_files
from senone.io.tables import Location
from senone.options import Options
from senone.runtime.progress import log
from senone.training.dataset import seed_of
from senone.training.features import VOLUMES

_OF_FEATURES = ("feats.scp", "cmvn.scp", "utt2num_frames", "vad.scp")
_SPEEDS = 0.9, 1.0, 1.1
_TIMES = {"segments": 1, "utt2dur": 0, "reco2dur": 0}  # the field at which a table's times begin


class SpeedOptions(Options):
    always_include_prefix: bool = False


class VolumeOptions(Options):
    scale_low: float = Field(VOLUMES[0], ge=0.001)
    scale_high: float = Field(VOLUMES[1], ge=0.001)


def _absolute(location: Location) -> Location:
    return location if location.is_pipe else location._replace(source=str(Path(location.source).absolute()))


def _without_features(folder: Path) -> tuple[DataTables, dict[str, tuple[Location, Effects]]]:
    require_files(folder / "wav.scp")
    tables = DataTables.read(folder)
    sources = {key: recording.source for key, recording in read_recordings(folder).items()}
    audio = {
        key: (_absolute(source.location), source.effects if isinstance(source, AlteredSource) else Effects())
        for key, source in sources.items()
    }
    return replace(tables, tables={n: rows for n, rows in tables.tables.items() if n not in _OF_FEATURES}), audio


def _slowed(rows: Rows, speed: float, first: int) -> Rows:
    """With the two times that begin at field `first`, or the one, divided by `speed`. An end of -1 stays."""

    def row(fields: list[str]) -> str:
        times = [f"{float(time) / speed:.4f}" if float(time) >= 0 else time for time in fields[first : first + 2]]
        return " ".join([*fields[:first], *times, *fields[first + 2 :]])

    return {key: row(rest.split()) for key, rest in rows.items()}


def perturb_speed_3way(source: Path, destination: Path, *, options: SpeedOptions) -> None:
    """Copy a data directory at speeds 0.9, 1 and 1.1. The ids of the changed ones begin with sp0.9- and sp1.1-."""
    if (destination / "feats.scp").exists() or source.resolve() == destination.resolve():
        raise SenoneError("has features already, or is the source: name another folder", destination)
    original, audio = _without_features(source)
    merged: dict[str, Rows] = {}
    for speed in _SPEEDS:
        prefix = f"sp{speed}-" if speed != 1 or options.always_include_prefix else ""
        tables = dict(original.tables)
        tables["wav.scp"] = {
            k: own._replace(speed=own.speed * speed).command(place) for k, (place, own) in audio.items()
        }
        tables.setdefault("utt2uniq", {key: key for key in original.speaker_of})
        try:
            tables |= {name: _slowed(tables[name], speed, first) for name, first in _TIMES.items() if name in tables}
        except ValueError as error:
            raise SenoneError(f"a time is not a number: {error}", source) from None
        if "segments" in tables:
            tables["segments"] = {key: prefix + rest for key, rest in tables["segments"].items()}
            tables |= {n: {prefix + key: rest for key, rest in tables[n].items()} for n in BY_RECORDING if n in tables}
        for name, rows in replace(original, tables=tables).renamed(prefix.__add__, prefix.__add__).tables.items():
            if not merged.setdefault(name, {}).keys().isdisjoint(rows):
                raise SenoneError("has been perturbed in speed already", source)
            merged[name] |= rows
    DataTables(destination, merged).write(destination)


def perturb_volume(data: Path, *, options: VolumeOptions) -> None:
    """Give each recording of DATA a random volume. Its features, which no longer fit, go to DATA/.backup."""
    tables, audio = _without_features(data)
    if any(effects.volume != 1 for _, effects in audio.values()):
        log.info("the volumes are perturbed already, so nothing is changed")
        return
    volumes = {key: np.random.default_rng(seed_of(key)).uniform(options.scale_low, options.scale_high) for key in audio}
    commands = {key: own._replace(volume=volumes[key]).command(place) for key, (place, own) in audio.items()}
    replace(tables, tables=tables.tables | {"wav.scp": commands}).write(data)


def import_corpus(corpus: Path, data: Path) -> None:
    """List any corpus that senone reads as a data directory. Kaldi has no such script."""
    if ((data / "wav.scp").exists() and (data / "feats.scp").exists()) or corpus.resolve() == data.resolve():
        raise SenoneError("has features already, or is the corpus: name another folder", data)
    utterances = read_corpus(corpus).transcribed().utterances
    if any(len(name.split()) != 1 for u in utterances for name in (u.id, u.speaker, u.recording.id)):
        raise SenoneError("has ids with spaces, which a data directory can't hold", corpus)
    tables = {
        "utt2spk": {u.id: u.speaker for u in utterances},
        "text": {u.id: " ".join((u.text or "").split()) for u in utterances},
    }
    whole = all(u.start == 0 and u.end is None and u.recording.source.channel is None for u in utterances)
    tables["wav.scp"] = {
        u.id if whole else u.recording.id: getattr(source, "effects", Effects()).command(_absolute(source.location))
        for u in utterances
        for source in [u.recording.source]
    }
    if not whole:
        ends = {u.id: (u.recording.id, u.start, u.end or -1, u.recording.source.channel) for u in utterances}
        tables["segments"] = {key: " ".join(str(part) for part in row if part is not None) for key, row in ends.items()}
    DataTables(data, tables).write(data)
