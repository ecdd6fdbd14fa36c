"""Folders of audio with transcripts beside it: one file a recording, or LibriSpeech's `*.trans.txt`."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

from senone.corpus.corpus import Corpus, Recording, Utterance
from senone.corpus.data_dir import read_texts
from senone.corpus.textgrid import Interval, read_textgrid
from senone.errors import OnFault, SenoneError, stop
from senone.io import containers
from senone.io.audio import SUFFIXES, AudioSource
from senone.io.files import StrPath
from senone.io.text import HYPHEN, LINE_END, MEGABYTE, as_key, read_text
from senone.runtime.progress import log

LARGEST_TRANSCRIPT = 16 * MEGABYTE

_TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".textgrid")  # where a recording has several, the first counts
_CHAPTER_TEXT = ".trans.txt"
_SHORTEN_SUFFIXES = (".wv1", ".shn")
_SHORTEN = "is compressed by shorten: convert it to WAV or FLAC"
_LINE_ENDS = re.compile(rf"({HYPHEN}{LINE_END})|\n")
_ALIGNED_TIER = re.compile(r"(?:(?P<speaker>.+) - )?(?P<unit>words|phones)( \d+)?", re.IGNORECASE)
_NOTE_TIER = re.compile(r"notes?|comments?", re.IGNORECASE)


def as_id(name: str) -> str:
    """A file or tier name as an id, which is UTF-8 and holds no space."""
    return "_".join((name if name.isascii() else as_key(os.fsencode(name).decode(errors="backslashreplace"))).split())


def qualified(folder: PurePath, name: str) -> str:
    """The id of a file whose name is in other folders too: `s1-1` for `s1/1.wav`."""
    return as_id("-".join([*folder.parts, name]))


def transcribed_by(path: StrPath, recording: Recording, speaker: str) -> list[Utterance]:
    """The utterances that a text file or a TextGrid makes of a recording."""
    if _is_textgrid(os.fspath(path)):
        utterances = _textgrid_utterances(Path(path), recording, speaker)
    else:
        utterances = [Utterance(recording.id, speaker, recording, text)] if (text := _whole_text(path)) else []
    if not utterances:
        raise SenoneError("holds no words", path)
    return utterances


def _is_textgrid(name: str) -> bool:
    return name[-9:].lower() == ".textgrid"


def _whole_text(path: StrPath) -> str:
    """With each character at its offset in the file. A line's end counts as one, and a BOM as none.

    It becomes a space, except after a hyphen, where it may be inside a word.
    """
    text = "\n".join(read_text(path, LARGEST_TRANSCRIPT).splitlines()).rstrip()
    return _LINE_ENDS.sub(lambda end: end[1] or " ", text) if "\n" in text else text


def file_recording(path: Path, channel: int | None = None) -> Recording:
    return Recording(as_id(path.stem), AudioSource.file(path, channel), PurePath(), path.stem)


class _Listing(NamedTuple):
    """The names of a folder's files, by their stems as ids."""

    folder: Path
    audio: dict[str, str]
    transcripts: dict[str, str]
    others: list[str]
    videos: set[str]

    @classmethod
    def of(cls, folder: Path, names: list[str], on_fault: OnFault) -> "_Listing":
        by_suffix: dict[str, list[str]] = {}
        for name in names:
            suffix = _CHAPTER_TEXT if name.endswith(_CHAPTER_TEXT) else name[name.rfind(".") :].lower()
            by_suffix.setdefault(suffix, []).append(name)
        others = [name for suffix in (_CHAPTER_TEXT, *_SHORTEN_SUFFIXES) for name in by_suffix.get(suffix, ())]
        listing = cls(folder, {}, {}, others, set())
        for suffix in _TRANSCRIPT_SUFFIXES[::-1]:
            listing.transcripts.update((as_id(name[: -len(suffix)]), name) for name in by_suffix.get(suffix, ()))
        # A video gives way to the audio that was taken from it.
        for suffix in sorted(by_suffix.keys() & SUFFIXES, key=lambda suffix: (suffix in containers.SUFFIXES, suffix)):
            is_video = suffix in containers.SUFFIXES
            for name in by_suffix[suffix]:
                key = as_id(name[: -len(suffix)])
                twin = listing.audio.setdefault(key, name)
                if twin != name and is_video == (key in listing.videos):
                    on_fault(_same_id(folder / name, folder / twin))
                elif twin == name and is_video:
                    listing.videos.add(key)
        return listing


def _same_id(one: object, other: object) -> SenoneError:
    return SenoneError(f"has the same utterance id as {other}: rename one of them", str(one))


def read_folder(root: Path, channel: int | None = None, transcripts: bool = True, on_fault: OnFault = stop) -> Corpus:
    """Sub-folders are speakers, and so are a TextGrid's tiers. A file in `root` itself is its own speaker.

    Without `transcripts`, only TextGrids are read, for the utterances that they mark.
    """
    listings = [_Listing.of(folder, names, on_fault) for folder, names in _walk(root)][::-1]
    folders_with = Counter(key for listing in listings for key in listing.audio)
    videos = Counter(key for listing in listings for key in listing.videos)
    utterances: list[Utterance] = []
    skipped: dict[str, str] = {}
    while listings:  # which frees their names
        folder, audio, beside, others, own_videos = listings.pop()
        place, prefix = folder.relative_to(root), os.path.join(folder, "")  # noqa: PTH118
        owner = as_id("-".join(place.parts))
        texts: dict[str, str] = {}
        for name in others:
            if transcripts and name.endswith(_CHAPTER_TEXT):
                texts |= read_texts(folder / name, on_fault)

        for key, name in audio.items():
            is_alone = folders_with[key] == 1 or (folders_with[key] - videos[key] == 1 and key not in own_videos)
            stem = name[: name.rfind(".")]
            own = key if is_alone else qualified(place, key)
            recording = Recording(own, AudioSource.file(prefix + name, channel), place, key if stem == key else stem)
            transcript, text = beside.pop(key, ""), texts.pop(key, None)
            try:
                if transcript and (transcripts or _is_textgrid(transcript)):
                    utterances += transcribed_by(prefix + transcript, recording, owner or own)
                    continue
            except SenoneError as error:
                if transcripts:
                    skipped[own] = str(error)
                    continue
                log.warning("%s; so all of %s is taken as one utterance", error, name)
            utterances.append(Utterance(own, owner or own, recording, text))

        # Where there is no audio at all, a .txt file is a note, and one with a recording's name is an earlier result.
        orphans = [key for key, name in beside.items() if transcripts and (audio or name[-4:].lower() != ".txt")]
        strays = dict.fromkeys([*texts, *orphans], "has no audio")
        strays |= {as_id(name[:-4]): _SHORTEN for name in others if not name.endswith(_CHAPTER_TEXT)}
        for key, reason in strays.items():
            if key not in folders_with:
                skipped[qualified(place, key) if key in skipped else key] = reason
            elif audio and key not in audio and place.parts:
                skipped[qualified(place, key)] = reason
    del folders_with
    return _without_twins(Corpus(utterances, skipped), on_fault)


def _without_twins(corpus: Corpus, on_fault: OnFault) -> Corpus:
    """An id that was made from a folder's name, or from an interval's number, may be another file's own."""
    kept = corpus.utterances[:1]
    for earlier, later in pairwise(corpus.utterances):
        if later.id == earlier.id:
            on_fault(_same_id(later.recording.source.location, earlier.recording.source.location))
        else:
            kept.append(later)
    return Corpus(kept, corpus.skipped)


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """The files of each folder once, through links too. Hidden ones (`._x.wav`, `.git`) are left out."""

    def unlisted(error: OSError) -> None:
        log.warning("%s is left out: %s", error.filename, str(error.strerror).lower())

    seen = set()
    for folder, children, names in os.walk(root, onerror=unlisted, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith(".") and name != "__MACOSX")
        yield Path(folder), sorted(name for name in names if name[0] != ".")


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
    utterances = []
    for number, (start, end, text, who) in enumerate(sorted(found, key=lambda span: span[0]), 1):
        name = f"{recording.id}-{number:04}" if len(found) > 1 else recording.id
        utterances.append(Utterance(name, as_id(who), recording, text, max(start, 0), end))
    return utterances
