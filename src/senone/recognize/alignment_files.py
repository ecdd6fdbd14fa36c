"""Alignments as files, one for each recording, in a tree that mirrors the corpus's."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

from senone.corpus.corpus import Utterance
from senone.corpus.textgrid import Interval, write_textgrid
from senone.errors import UtteranceError
from senone.io.files import replacing
from senone.io.output_folder import OutputFolder
from senone.io.text import write_lines
from senone.recognize.formats import as_json, ctm_lines, in_recording, output_path
from senone.recognize.results import Mismatch, Transcript, Word

_Utterances = list[tuple[Utterance, Transcript]]

_SUFFIXES = {"textgrid": [".TextGrid"], "ctm": [".ctm", ".phones.ctm"], "json": [".json"], "csv": [".csv"]}
_SLIVER = 0.01  # a tier can't show what takes no time
_LONGEST_LABEL = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class AlignmentFiles:
    """A recording's files are written as soon as its last utterance has come, or else at the end."""

    def __init__(
        self,
        folder: Path,
        utterances: Sequence[Utterance],
        format: str,
        overwrite: bool = False,
        confidence: bool = False,
    ):
        """JSON always has the words' confidences. The other formats have them with `confidence`."""
        self._confidence = confidence or format == "json"
        self._format, self._missing = format, Counter(utterance.recording.id for utterance in utterances)
        self._aligned: dict[str, _Utterances] = defaultdict(list)
        self._paths, self._any_aligned = {}, False
        self._speakers = Counter(name for name, _ in {(u.recording.id, u.speaker) for u in utterances})
        for recording in {utterance.recording.id: utterance.recording for utterance in utterances}.values():
            self._paths[recording.id] = [output_path(folder, recording, suffix) for suffix in _SUFFIXES[format]]
        self._folder = OutputFolder(folder, (path for paths in self._paths.values() for path in paths), overwrite)

    def __enter__(self) -> Self:
        self._folder.__enter__()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        # Where nothing at all was aligned, the fault is likelier this run's than the earlier results'.
        if failure is None and self._any_aligned:
            for name in list(self._missing):
                self._write(name)
        self._folder.__exit__()

    def add(self, utterance: Utterance, transcript: Transcript) -> None:
        name, self._any_aligned = utterance.recording.id, True
        if not self._confidence:
            transcript = replace(transcript, words=tuple(replace(word, confidence=None) for word in transcript.words))
        self._aligned[name].append((utterance, in_recording(utterance, transcript)))
        self._missing[name] -= 1
        if not self._missing[name]:
            self._write(name)

    def _write(self, name: str) -> None:
        del self._missing[name]
        paths = self._paths[name]
        aligned = sorted(self._aligned.pop(name, []), key=lambda pair: pair[0].start)
        if not aligned:
            for path in paths:
                self._folder.discard(path)
            return
        if self._format == "textgrid":
            named = self._speakers[name] > 1 and any(u.speaker != u.id for u, _ in aligned)
            write_textgrid(paths[0], _tiers(aligned, named), _duration(aligned))
        elif self._format == "ctm":
            write_lines(paths[0], (line for u, transcript in aligned for line in ctm_lines(u, _timed(transcript))))
            write_lines(paths[1], (line for u, transcript in aligned for line in ctm_lines(u, transcript.phones)))
        elif self._format == "csv":
            _write_csv(paths[0], aligned, self._confidence)
        else:
            utterances = [
                as_json(u, transcript) | {"speaker": u.speaker, "mismatches": list(map(asdict, transcript.mismatches))}
                for u, transcript in aligned
            ]
            whole = {"recording": name, "utterances": utterances}
            write_lines(paths[0], [json.dumps(whole, ensure_ascii=False, indent=1)])


def _timed(transcript: Transcript) -> list[Word]:
    return [word for word in transcript.words if word.start < word.end]


def label(mismatch: Mismatch) -> str:
    text, half = mismatch.text, _LONGEST_LABEL // 2
    text = f"{text[:half]} … {text[-half:]}" if len(text) > _LONGEST_LABEL else text
    return f"{mismatch.kind}: {text}" if text else mismatch.kind


def _write_csv(path: Path, aligned: _Utterances, confidence: bool) -> None:
    """In the Montreal Forced Aligner's columns. A spreadsheet takes what follows an apostrophe for text."""

    def text(value: str) -> str:
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value

    rows = [(w.start, w.end, w.text, "words", u, w.confidence) for u, t in aligned for w in _timed(t)]
    rows += [(p.start, p.end, p.text, "phones", u, None) for u, t in aligned for p in t.phones]
    rows += [(m.start, m.end, label(m), "mismatches", u, None) for u, t in aligned for m in t.mismatches]
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        table, width = csv.writer(stream), 6 if confidence else 5
        table.writerow(["Begin", "End", "Label", "Type", "Speaker", "Confidence"][:width])
        table.writerows([a, b, text(name), kind, text(u.speaker), sure][:width] for a, b, name, kind, u, sure in rows)


def _duration(aligned: _Utterances) -> float:
    end, first = max(round(u.start + transcript.duration, 6) for u, transcript in aligned), aligned[0][0]
    with suppress(UtteranceError):
        end = end if first.end is None else max(end, first.recording.source.header()[1])
    return max([end, *(w.end for _, t in aligned for w in t.words), *(m.end for _, t in aligned for m in t.mismatches)])


def _tiers(aligned: _Utterances, named: bool) -> dict[str, list[Interval]]:
    """`words` and `phones`, after the speaker's name if they are `named`. Overlaps get tiers of their own."""
    tiers: dict[str, list[Interval]] = defaultdict(list)
    for utterance, transcript in aligned:
        prefix, suffix = f"{utterance.speaker} - " if named else "", ""
        start = transcript.words[0].start if transcript.words else float("inf")
        while (earlier := tiers[f"{prefix}words{suffix}"]) and earlier[-1][1] > start:
            suffix = f" {int(suffix or 1) + 1}"
        tiers[f"{prefix}words{suffix}"] += [(w.start, w.end, w.text) for w in _timed(transcript)]
        tiers[f"{prefix}phones{suffix}"] += [(p.start, p.end, p.text) for p in transcript.phones if p.start < p.end]
        if sure := [(w.start, w.end, f"{w.confidence:.2f}") for w in _timed(transcript) if w.confidence is not None]:
            tiers[f"{prefix}confidence{suffix}"] += sure
        for mismatch in transcript.mismatches:
            start = min(mismatch.start, round(mismatch.end - _SLIVER, 6))
            _add_apart(tiers[f"{prefix}mismatches{suffix}"], max(0, start), max(mismatch.end, _SLIVER), label(mismatch))
    # The extra tiers come last, so that those of words and phones keep their numbers.
    return dict(sorted(tiers.items(), key=lambda tier: _is_extra(tier[0])))


def _is_extra(tier: str) -> bool:
    return not tier.rpartition(" - ")[2].startswith(("words", "phones"))


def _add_apart(tier: list[Interval], start: float, end: float, text: str) -> None:
    """Intervals that would overlap become one."""
    while tier and tier[-1][1] > start:
        earlier = tier.pop()
        start, end, text = min(start, earlier[0]), max(end, earlier[1]), f"{earlier[2]}; {text}"
    tier.append((start, end, text))
