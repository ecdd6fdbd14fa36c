"""Kaldi's data directories: `wav.scp`, and optionally `text`, `segments`, `utt2spk` and `spk2utt`."""

import os
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from senone.corpus.corpus import Corpus, Recording, Utterance
from senone.errors import OnFault, SenoneError, stop
from senone.io.audio import AudioSource
from senone.io.effects import AlteredSource, Effects
from senone.io.tables import Location
from senone.io.text import as_key, keyed_lines, split_words

Segment = tuple[str, float, float | None, int | None]
"""The recording, start, end and channel. An end of -1 in the file, the recording's own, is None."""

_LATEST = 1e12
_UNALTERED = Effects()


def is_data_dir(folder: Path) -> bool:
    return (folder / "wav.scp").is_file()


def read_texts(path: Path, on_fault: OnFault = stop) -> dict[str, str]:
    """A file of `utterance-id words...` lines."""
    return {key: text for _, key, text in keyed_lines(path, on_fault)}


def read_speakers(folder: Path, on_fault: OnFault = stop) -> dict[str, str]:
    """The speaker of each utterance, from whichever of `utt2spk` and `spk2utt` there is."""
    speakers = {}
    if (path := folder / "utt2spk").exists():
        for number, key, rest in keyed_lines(path, on_fault):
            if len(fields := split_words(rest)) == 1:
                speakers[key] = sys.intern(fields[0])
            else:
                on_fault(SenoneError("expected `utterance-id speaker-id`", path, number))
    elif (path := folder / "spk2utt").exists():
        for number, speaker, rest in keyed_lines(path, on_fault):
            for key in map(as_key, rest.split()):
                if speakers.setdefault(key, speaker) != speaker:
                    on_fault(SenoneError(f"{key} also belongs to speaker {speakers[key]}", path, number))
    return speakers


def _segments(path: Path, on_fault: OnFault) -> Iterator[tuple[str, Segment]]:
    for number, key, rest in keyed_lines(path, on_fault):
        try:
            recording, first, last, *more = rest.split()
            start, end, channel = float(first), float(last), int(" ".join(more)) if more else None
        except ValueError:
            expected = "expected `utterance-id recording-id start end`, with times such as 1.25"
            on_fault(SenoneError(expected, path, number))
            continue
        if abs(start) < _LATEST and abs(end) < _LATEST:
            yield key, (as_key(recording), start, None if end == -1 else end, channel)
        else:
            on_fault(SenoneError("times must be finite, and in seconds", path, number))


def read_segments(path: Path) -> dict[str, Segment]:
    return dict(_segments(path, stop))


def _recordings(folder: Path, channel: int | None, on_fault: OnFault) -> Iterator[Recording]:
    path, prefix = folder / "wav.scp", os.path.join(folder, "")  # noqa: PTH118
    for number, key, entry in keyed_lines(path, on_fault):
        try:
            if not entry:
                raise SenoneError(f"{key} has no file or command")
            place, effects = Effects.peeled(entry) if entry[-1] == "|" else (entry, _UNALTERED)
            location = _locate(place, prefix)
        except SenoneError as error:
            on_fault(SenoneError(error.reason, path, number))
            continue
        if place == entry:
            yield Recording(key, AudioSource(location, channel=channel))
        else:
            yield Recording(key, AlteredSource(location, effects, channel=channel))


def read_recordings(folder: Path, channel: int | None = None, on_fault: OnFault = stop) -> dict[str, Recording]:
    return {recording.id: recording for recording in _recordings(folder, channel, on_fault)}


def read_data_dir(folder: Path, channel: int | None = None, on_fault: OnFault = stop) -> Corpus:
    """Any order of lines will do. An utterance with no speaker is its own speaker."""
    texts = read_texts(folder / "text", on_fault) if (folder / "text").exists() else {}
    speakers, utterances, skipped = read_speakers(folder, on_fault), [], {}
    # The tables are emptied as they are used, which leaves their memory to the utterances.
    if (folder / "segments").exists():
        recordings = read_recordings(folder, channel, on_fault)
        on_channel = cache(lambda name, own: Recording(name, replace(recordings[name].source, channel=own)))
        for key, (name, start, end, own) in _segments(folder / "segments", on_fault):
            speaker, text = speakers.pop(key, key), texts.pop(key, None)
            if name not in recordings:
                skipped[key] = f"its recording {name} is not in wav.scp"
            elif start < 0 or (end is not None and end <= start):
                skipped[key] = f"its segment runs from {start:g} to {end} s"
            else:
                recording = recordings[name] if own is None else on_channel(name, own)
                utterances.append(Utterance(key, speaker, recording, text, start, end))
    else:
        for recording in _recordings(folder, channel, on_fault):
            key = recording.id
            utterances.append(Utterance(key, speakers.pop(key, key), recording, texts.pop(key, None)))
    return Corpus(utterances, dict.fromkeys(texts, "has no audio") | skipped)


def _locate(place: str, folder: str) -> Location:
    """A relative path starts at the working directory, as in Kaldi, or failing that at the data directory."""
    if place.endswith("|"):
        return Location(place)
    location = Location.parse(place.strip("\"'"))
    path = location.source
    if not path.isascii():  # a Mac and other systems store an accent differently
        forms = (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))
        path = next((form for form in forms if os.access(form, os.F_OK) or os.access(folder + form, os.F_OK)), path)
        location = location._replace(source=path)
    beside = folder + path
    if path[0] == "/" or not os.access(beside, os.F_OK):
        return location
    if not os.access(path, os.F_OK):
        return Location(beside, location.offset, location.ranges)
    if not os.path.samefile(path, beside):  # noqa: PTH121 (a Path takes longer than all else that a line needs)
        raise SenoneError(
            f"{path} could mean {Path(path).absolute()} or {Path(beside).absolute()}: give the whole path"
        )
    return location
