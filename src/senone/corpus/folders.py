"""Folders of audio with transcripts beside it: one file a recording, or LibriSpeech's `*.trans.txt`."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from senone.corpus.corpus import Corpus, Recording, Utterance
from senone.corpus.data_dir import read_texts
from senone.corpus.textgrid import Interval, read_textgrid
from senone.errors import SenoneError
from senone.io.audio import SUFFIXES, AudioSource
from senone.io.files import read_bytes
from senone.io.text import read_lines
from senone.runtime.progress import log

_TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".textgrid")  # where a recording has several, the first counts
_CHAPTER_TEXT = ".trans.txt"
_UNREADABLE = frozenset([".m4a", ".aac", ".mp4", ".webm", ".mkv", ".mov", ".wma", ".amr", ".3gp", ".wv1", ".shn"])
_ALIGNED_TIER = re.compile(r"(?:(?P<speaker>.+) - )?(?P<unit>words|phones)( \d+)?", re.IGNORECASE)
_NOTE_TIER = re.compile(r"notes?|comments?", re.IGNORECASE)


def as_id(name: str) -> str:
    """A file or tier name as an id, which is UTF-8 and holds no space."""
    return "_".join(unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace")).split())


def transcribed_by(path: Path, recording: Recording, speaker: str) -> list[Utterance]:
    """The utterances that a text file or a TextGrid makes of a recording."""
    if path.suffix.lower() == ".textgrid":
        utterances = _textgrid_utterances(path, recording, speaker)
    else:
        utterances = [Utterance(recording.id, speaker, recording, _whole_text(path))]
    if not any(utterance.text for utterance in utterances):
        raise SenoneError("holds no words", path)
    return utterances


def _whole_text(path: Path) -> str:
    """On one line, but with each character at its offset in the file. A line's end counts as one, and a BOM as none."""
    if not list(read_lines(path)):  # which also says why a file is not text
        return ""
    return " ".join(read_bytes(path).decode("utf-8-sig").splitlines()).rstrip()


def file_recording(path: Path, root: Path, channel: int | None = None) -> Recording:
    return Recording(as_id(path.stem), AudioSource.file(path, channel), path.parent.relative_to(root), path.stem)


def read_folder(root: Path, channel: int | None = None, transcripts: bool = True) -> Corpus:
    """Sub-folders are speakers, and so are a TextGrid's tiers. A file in `root` itself is its own speaker.

    Without `transcripts`, only TextGrids are read, for the utterances that they mark.
    """
    utterances: list[Utterance] = []
    faults: dict[str, str] = {}
    strays: dict[str, str] = {}
    homes: dict[str, Path] = {}
    for paths in _walk(root):
        audio = [path for path in paths if path.suffix.lower() in SUFFIXES]
        chapters = {path for path in paths if path.name.endswith(_CHAPTER_TEXT)}
        texts = {key: text for path in sorted(chapters) if transcripts for key, text in read_texts(path).items()}
        beside: dict[str, Path] = {}
        for suffix in _TRANSCRIPT_SUFFIXES[::-1]:
            beside |= {as_id(p.stem): p for p in paths if p.suffix.lower() == suffix and p not in chapters}

        for path in audio:
            recording = file_recording(path, root, channel)
            if (twin := homes.setdefault(recording.id, path)) != path:
                raise SenoneError(f"has the same utterance id as {twin}: rename one of them", path)
            speaker = as_id("-".join(recording.folder.parts)) or recording.id
            found = [Utterance(recording.id, speaker, recording, texts.pop(recording.id, None))]
            transcript = beside.pop(recording.id, None)
            try:
                if transcript and (transcripts or transcript.suffix.lower() == ".textgrid"):
                    found = transcribed_by(transcript, recording, speaker)
            except SenoneError as error:
                if transcripts:
                    found, faults[recording.id] = [], str(error)
                else:
                    log.warning("%s; so all of %s is taken as one utterance", error, path.name)
            utterances += found

        # A .txt file where there is no audio at all is a note about the corpus, not a transcript.
        orphans = [name for name, path in beside.items() if transcripts and (audio or path.suffix.lower() != ".txt")]
        strays |= dict.fromkeys([*texts, *orphans], "has no audio")
        unreadable = (path for path in paths if path.suffix.lower() in _UNREADABLE)
        strays |= {as_id(p.stem): f"{p.suffix} files can't be read: convert it to WAV or FLAC" for p in unreadable}
    return Corpus(utterances, faults | {name: reason for name, reason in strays.items() if name not in homes})


def _walk(root: Path) -> Iterator[list[Path]]:
    """The files of each folder once, through links too. Hidden ones (`._x.wav`, `.git`) are left out."""
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith(".") and name != "__MACOSX")
        yield [Path(folder, name) for name in sorted(names) if not name.startswith(".")]


def _textgrid_utterances(path: Path, recording: Recording, speaker: str) -> list[Utterance]:
    """Each labelled interval is an utterance, but an earlier alignment's words are one for each of its tiers."""
    tiers = {name: spans for name, spans in read_textgrid(path).items() if spans and not _NOTE_TIER.fullmatch(name)}
    matches = [match for match in map(_ALIGNED_TIER.fullmatch, tiers) if match]
    found: list[tuple[float, float | None, str, str]] = []
    if words := [match for match in matches if match["unit"].lower() == "words"]:
        for match in words:
            spans: list[Interval] = tiers[match[0]]
            start, end = (spans[0][0], spans[-1][1]) if len(words) > 1 else (0.0, None)
            found.append((start, end, " ".join(label for *_, label in spans), match["speaker"] or speaker))
    else:
        found = [(*span, name if len(tiers) > 1 else speaker) for name, own in tiers.items() for span in own]
    return [
        Utterance(
            f"{recording.id}-{n:04}" if len(found) > 1 else recording.id, as_id(who), recording, text, max(a, 0), b
        )
        for n, (a, b, text, who) in enumerate(sorted(found, key=lambda span: span[0]), 1)
    ]
