"""Folders of audio with transcripts beside it: one file a recording, or LibriSpeech's `*.trans.txt`."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from senone.corpus.corpus import Corpus, Recording, Utterance
from senone.corpus.data_dir import read_texts
from senone.corpus.textgrid import read_textgrid
from senone.errors import SenoneError
from senone.io.audio import SUFFIXES, AudioSource
from senone.io.text import read_lines

_TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".textgrid")  # where a recording has several, the first counts
_CHAPTER_TEXT = ".trans.txt"


def as_id(name: str) -> str:
    """A file or tier name as an id, which can hold no space."""
    return "_".join(unicodedata.normalize("NFC", name).split())


def transcribed_by(path: Path, recording: Recording, speaker: str) -> list[Utterance]:
    """The utterances that a text file or a TextGrid makes of a recording."""
    if path.suffix.lower() == ".textgrid":
        return _textgrid_utterances(path, recording, speaker)
    return [Utterance(recording.id, speaker, recording, " ".join(line for _, line in read_lines(path)))]


def file_recording(path: Path, root: Path, channel: int | None = None) -> Recording:
    return Recording(as_id(path.stem), AudioSource.file(path, channel), path.parent.relative_to(root), path.stem)


def read_folder(root: Path, channel: int | None = None, transcripts: bool = True) -> Corpus:
    """Sub-folders are speakers, and so are a TextGrid's tiers. A file in `root` itself is its own speaker.

    Without `transcripts`, only TextGrids are read, for the utterances that they mark.
    """
    utterances: list[Utterance] = []
    skipped: dict[str, str] = {}
    homes: dict[str, Path] = {}
    for folder, names in _walk(root):
        texts: dict[str, str] = {}
        beside: dict[str, dict[str, Path]] = {}
        audio = []
        for path in (folder / name for name in names):
            if path.suffix.lower() in SUFFIXES:
                audio.append(path)
            elif transcripts and path.name.endswith(_CHAPTER_TEXT):
                texts |= read_texts(path)
            elif path.suffix.lower() in _TRANSCRIPT_SUFFIXES:
                beside.setdefault(as_id(path.stem), {})[path.suffix.lower()] = path

        for path in audio:
            recording = file_recording(path, root, channel)
            if (twin := homes.setdefault(recording.id, path)) != path:
                raise SenoneError(f"has the same utterance id as {twin}: rename one of them", path)
            speaker = as_id("-".join(recording.folder.parts)) or recording.id
            found = beside.pop(recording.id, {})
            transcript = next((found[suffix] for suffix in _TRANSCRIPT_SUFFIXES if suffix in found), None)
            listed = Utterance(recording.id, speaker, recording, texts.pop(recording.id, None))
            wanted = transcript and (transcripts or transcript.suffix.lower() == ".textgrid")
            utterances += transcribed_by(transcript, recording, speaker) if transcript and wanted else [listed]

        # A .txt file where there is no audio at all is a note about the corpus, not a transcript.
        orphans = [name for name, found in beside.items() if audio or list(found) != [".txt"]]
        skipped |= dict.fromkeys([*texts, *orphans], "has no audio")
    return Corpus(utterances, {name: reason for name, reason in skipped.items() if name not in homes})


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, through links too, with its files. Hidden ones (`._x.wav`, `.git`) are left out."""
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith(".") and name != "__MACOSX")
        yield Path(folder), sorted(name for name in names if not name.startswith("."))


def _textgrid_utterances(path: Path, recording: Recording, speaker: str) -> list[Utterance]:
    tiers = {name: intervals for name, intervals in read_textgrid(path).items() if intervals}
    if "words" in tiers and "phones" in tiers:  # an earlier alignment
        return [Utterance(recording.id, speaker, recording, " ".join(word for *_, word in tiers["words"]))]
    spans = sorted((*interval, name) for name, intervals in tiers.items() for interval in intervals)
    return [
        Utterance(
            f"{recording.id}-{index:04}" if len(spans) > 1 else recording.id,
            as_id(name) if len(tiers) > 1 else speaker,
            recording,
            text,
            max(start, 0),
            end,
        )
        for index, (start, end, text, name) in enumerate(spans, 1)
    ] or [Utterance(recording.id, speaker, recording)]
