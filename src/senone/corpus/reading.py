"""One entry for every form of corpus."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from senone.corpus.corpus import Corpus, Utterance, report_skipped
from senone.corpus.data_dir import is_data_dir, read_data_dir, read_speakers, read_texts
from senone.corpus.folders import file_recording, read_folder, transcribed_by
from senone.errors import SenoneError, some


def read_corpus(path: Path, channel: int | None = None, transcripts: bool = True) -> Corpus:
    """A Kaldi data directory, a folder of audio with transcripts beside it, or a LibriSpeech tree."""
    if not path.is_dir():
        raise SenoneError("is a file, but a corpus is a folder" if path.exists() else "no such folder", path)
    corpus = read_data_dir(path, channel) if is_data_dir(path) else read_folder(path, channel, transcripts)
    if not corpus.utterances and corpus.skipped:
        raise SenoneError(f"has no usable utterance: {some((f'{k}: {v}' for k, v in corpus.skipped.items()), 3)}", path)
    if not corpus.utterances and is_data_dir(path):
        raise SenoneError("is empty", path / ("segments" if (path / "segments").exists() else "wav.scp"))
    if not corpus.utterances:
        raise SenoneError("holds no audio: expected a wav.scp, or audio files such as .wav or .flac", path)
    return corpus


def read_pair(audio: Path, transcript: Path, channel: int | None = None) -> Corpus:
    recording = file_recording(audio, audio.parent, channel)
    return Corpus(transcribed_by(transcript, recording, recording.id))


def read_inputs(paths: Sequence[Path], channel: int | None = None) -> Corpus:
    """Audio files and corpora as one corpus. Speakers of different inputs are kept apart."""
    utterances: dict[str, Utterance] = {}
    skipped: dict[str, str] = {}
    for index, path in enumerate(paths):
        if path.is_dir():
            part = read_corpus(path, channel, transcripts=False)
        elif path.exists():
            recording = file_recording(path, path.parent, channel)
            part = Corpus([Utterance(recording.id, recording.id, recording)])
        else:
            raise SenoneError("no such file or folder", path)
        skipped |= part.skipped
        for u in part.utterances:
            if u.id in utterances:
                twin = utterances[u.id].recording.source.location
                raise SenoneError(f"{u.id} is also the id of {twin}: rename one of them", path)
            speaker = f"{index}-{u.speaker}" if len(paths) > 1 else u.speaker
            utterances[u.id] = Utterance(u.id, speaker, u.recording, u.text, u.start, u.end)
    return Corpus(list(utterances.values()), skipped)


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
    folders = (
        [] if (path / "text").exists() else [text.parent for text in sorted(path.glob("*/text")) if text.is_file()]
    )
    return {folder.name: read_references(folder) for folder in folders} or {"": read_references(path)}
