"""The well-matched stretches of alignments, as a corpus to train on."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import soundfile

from senone.corpus.corpus import Recording
from senone.corpus.pieces import slices
from senone.io.audio import FULL_SCALE, AudioSource
from senone.io.files import replacing
from senone.io.output_folder import OutputFolder
from senone.io.text import read_keyed, write_lines
from senone.recognize.aligner import Aligned
from senone.recognize.aligning.matching import NOISE
from senone.recognize.aligning.stretches import in_order, stretches
from senone.recognize.formats import output_path
from senone.recognize.results import Transcript, Word
from senone.runtime.progress import clock, log

_LONGEST_SECONDS, _SHORTEST_SECONDS = 15, 1
_LEAST_CONFIDENCE = 0.8
_PAUSE, _PADDING = 0.1, 0.2
_TABLES = ("wav.scp", "text", "utt2spk", "origins")


class _Row(NamedTuple):
    """A stretch's entry in each of the tables."""

    path: Path
    text: str
    speaker: str
    origin: str


def well_matched(transcript: Transcript) -> Iterator[tuple[float, float, Sequence[Word]]]:
    """Runs of sure words, with a little of the pauses around them. A word that touches a doubtful place is left out."""
    items = in_order(transcript)
    ends, starts = [0.0, *(item.end for item in items)], [*(item.start for item in items), transcript.duration]
    pauses = [start - end for start, end in zip(starts, ends, strict=True)]  # before each item, and after the last

    def is_sure(place: int) -> bool:
        if not isinstance(word := items[place], Word):
            return False
        return (word.confidence or 0) >= _LEAST_CONFIDENCE and all(phone.text != NOISE for phone in word.phones)

    for places in (list(group) for sure, group in groupby(range(len(items)), is_sure) if sure):
        first, last = places[0], places[-1] + 1
        if first > 0 and pauses[first] < _PAUSE:
            first += 1
        if last < len(items) and pauses[last] < _PAUSE:
            last -= 1
        for words in stretches([item for item in items[first:last] if isinstance(item, Word)], _LONGEST_SECONDS):
            before, after = (min(_PADDING, pauses[place] / 2) for place in (first, first + len(words)))
            if words[-1].end - words[0].start >= _SHORTEST_SECONDS or len(words) == len(items):
                yield max(0, words[0].start - before), words[-1].end + after, words
            first += len(words)


class TrainingCorpus:
    """A data directory with a WAV file for each stretch. `origins` is a `segments` table of where each came from.

    What earlier runs took from other recordings stays, so a book can be added chapter by chapter.
    """

    def __init__(self, folder: Path, overwrite: bool = False):
        self._earlier_files = {*folder.glob("wav/*.wav")}
        planned = [*(folder / name for name in (*_TABLES, "segments")), *self._earlier_files]
        self._folder, self._seconds = OutputFolder(folder, planned, overwrite), 0.0
        self._earlier, self._rows, self._recordings = self._read_rows(), dict[str, _Row](), set[str]()

    def _path(self, name: str) -> Path:
        return output_path(self._folder.folder / "wav", Recording(name, AudioSource.file(Path())), ".wav")

    def _read_rows(self) -> dict[str, _Row]:
        paths = [self._folder.folder / name for name in _TABLES[1:]]
        if not all(path.exists() for path in paths):
            return {}
        texts, speakers, origins = map(read_keyed, paths)
        return {
            name: _Row(self._path(name).absolute(), texts[name][1], speakers[name][1], origins[name][1])
            for name in texts.keys() & speakers.keys() & origins.keys()
            if self._path(name) in self._earlier_files
        }

    def __enter__(self) -> Self:
        self._folder.__enter__()
        return self

    def add(self, aligned: Aligned) -> None:
        utterance, transcript = aligned[:2]
        if not isinstance(transcript, Transcript):
            return
        self._recordings.add(utterance.recording.id)
        found = list(well_matched(transcript))
        audios = slices(utterance, [(start, end) for start, end, _ in found])
        for number, ((start, end, words), audio) in enumerate(zip(found, audios, strict=False), 1):
            name = f"{utterance.id}-{number:05}"
            path = self._path(name)
            with replacing(path) as temporary:
                soundfile.write(temporary, (audio.samples / FULL_SCALE).clip(-1, 1), audio.rate, format="WAV")
            speaker = utterance.speaker
            if len(aligned.turns) > 1 and speaker == utterance.recording.id:  # unnamed, it may be many voices
                speaker += f"-{bisect_right(aligned.turns, words[0].start):03}"
            origin = f"{utterance.recording.id} {utterance.start + start:.3f} {utterance.start + end:.3f}"
            self._rows[name] = _Row(path.absolute(), " ".join(w.spoken or "" for w in words), speaker, origin)
            self._seconds += audio.duration

    def __exit__(self, failure: object, *details: object) -> None:
        if self._rows:  # after an interruption too, or the earlier texts would go with new audio
            self._write_tables()
        elif failure is None:
            log.warning("no stretch was matched well enough for %s", self._folder.folder)
        self._folder.__exit__()

    def _write_tables(self) -> None:
        folder, earlier = self._folder.folder, self._earlier.items()
        rows = {name: row for name, row in earlier if self._recordings.isdisjoint([name, *row.origin.split()[:1]])}
        rows |= self._rows
        for column, table in enumerate(_TABLES):
            write_lines(folder / table, (f"{name} {rows[name][column]}" for name in sorted(rows)))
        (folder / "segments").unlink(missing_ok=True)  # of a corpus that is being overwritten
        for stale in sorted(self._earlier_files - set(map(self._path, rows))):
            self._folder.discard(stale)
        more = f", which now has {len(rows)}" if len(rows) > len(self._rows) else ""
        log.info("wrote %d segments (%s) to %s%s", len(self._rows), clock(self._seconds), folder, more)
