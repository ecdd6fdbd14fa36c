"""One entry for every form of corpus."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from senone.corpus.corpus import Corpus, Utterance, report_skipped
from senone.corpus.data_dir import is_data_dir, read_data_dir, read_speakers, read_texts
from senone.corpus.folders import file_recording, qualified, read_folder, transcribed_by
from senone.errors import OnFault, SenoneError, some, stop


def read_corpus(path: Path, channel: int | None = None, transcripts: bool = True) -> Corpus:
    """A Kaldi data directory, a folder of audio with transcripts beside it, or a LibriSpeech tree."""
    corpus = listed_corpus(path, channel, transcripts)
    if not corpus.utterances:
        raise nothing_usable(corpus, path)
    return corpus


def listed_corpus(path: Path, channel: int | None = None, transcripts: bool = True, on_fault: OnFault = stop) -> Corpus:
    """The same, even if all of it had to be skipped."""
    if not path.is_dir():
        raise SenoneError("is a file, but a corpus is a folder" if path.exists() else "no such folder", path)
    is_listed = is_data_dir(path)
    corpus = read_data_dir(path, channel, on_fault) if is_listed else read_folder(path, channel, transcripts, on_fault)
    if corpus.utterances or corpus.skipped:
        return corpus
    if is_listed:
        raise SenoneError("lists nothing", path / ("segments" if (path / "segments").exists() else "wav.scp"))
    raise SenoneError("holds no audio: expected a wav.scp, or audio files such as .wav or .flac", path)


def nothing_usable(corpus: Corpus, path: Path) -> SenoneError:
    return SenoneError(f"has no usable utterance: {some((f'{k}: {v}' for k, v in corpus.skipped.items()), 3)}", path)


def read_pair(audio: Path, transcript: Path, channel: int | None = None) -> Corpus:
    recording = file_recording(audio, channel)
    return Corpus(transcribed_by(transcript, recording, recording.id))


def read_inputs(paths: Sequence[Path], channel: int | None = None) -> Corpus:
    """Audio files and corpora as one corpus. Speakers of different inputs are kept apart."""
    parts = [_read_input(path, channel) for path in paths]
    if len(parts) == 1:
        return parts[0]
    inputs_with = Counter(name for part in parts for name in {u.recording.id for u in part.utterances})
    top = os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in paths])  # noqa: PTH100
    utterances: dict[str, Utterance] = {}
    for index, (path, part) in enumerate(zip(paths, parts, strict=True)):
        for u in part.utterances:
            name, recording = u.id, u.recording
            if recording.stem and inputs_with[recording.id] > 1:
                folder = PurePath(os.path.relpath(recording.source.location.source, top)).parent
                recording = replace(recording, id=qualified(folder, recording.stem), folder=folder)
                name = recording.id + u.id.removeprefix(u.recording.id)
            if name in utterances:
                twin = utterances[name].recording.source.location
                raise SenoneError(f"{name} is also the id of {twin}: rename one of them", path)
            utterances[name] = Utterance(name, f"{index}-{u.speaker}", recording, u.text, u.start, u.end)
    return Corpus(list(utterances.values()), {name: why for part in parts for name, why in part.skipped.items()})


def _read_input(path: Path, channel: int | None) -> Corpus:
    if path.is_dir():
        return read_corpus(path, channel, transcripts=False)
    if not path.exists():
        raise SenoneError("no such file or folder", path)
    recording = file_recording(path, channel)
    return Corpus([Utterance(recording.id, recording.id, recording)])


class References(NamedTuple):
    texts: dict[str, str]
    speakers: dict[str, str]


def read_references(path: Path) -> References:
    """The transcript and the speaker of each utterance of a corpus, or of a file of `id words...` lines."""
    text = path / "text" if (path / "text").is_file() else path
    if text.is_dir():
        corpus = read_corpus(path).transcribed()
        report_skipped(corpus.skipped)
        return References({u.id: u.text or "" for u in corpus.utterances}, {u.id: u.speaker for u in corpus.utterances})
    return References(read_texts(text), read_speakers(text.parent))


def read_test_sets(path: Path) -> dict[str, References]:
    """By name, those of each data directory in a folder such as Kaldi's `data`. A single set has no name."""
    is_single = (path / "text").exists()
    folders = [] if is_single else [text.parent for text in sorted(path.glob("*/text")) if text.is_file()]
    return {folder.name: read_references(folder) for folder in folders} or {"": read_references(path)}
