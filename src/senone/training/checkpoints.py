"""What long stages keep, so that a run that is cut short loses little."""

import json
import os
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from senone.io.files import naming, open_output
from senone.io.locks import SCRATCH
from senone.runtime.progress import log, progress
from senone.runtime.workers import Item, Workers

SECONDS_BETWEEN = 15


class Checkpoint:
    """Named arrays in one file."""

    def __init__(self, path: Path):
        self.path, self._saved_at = path, time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN

    def save(self, arrays: Mapping[str, Any]) -> None:
        with open_output(self.path, durable=True) as stream:
            np.savez(stream, **arrays)
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, np.ndarray]:
        """Nothing, if there is no sound one."""
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(self.path) as stored:
            return dict(stored)
        return {}


def write_in_parts(
    path: Path,
    make: Callable[[Item], tuple[bytes, Any]],
    tasks: Sequence[Item],
    workers: Workers,
    title: str = "",
    doubts: Callable[[Any], bool] = lambda note: False,
) -> list[Any]:
    """Join the bytes that `make` gives for each task, and return the notes that come with them, as JSON reads them.

    A journal says how many parts are safely on the disk. Called again for the same `path`, this goes on from there, so
    it is only for folders whose stage is known to be the same. A part from another machine is made again here if
    `doubts` its note.
    """
    folder = path.parent if path.parent.name == SCRATCH else path.parent / SCRATCH
    growing, journal = folder / f"{path.name}.parts", folder / f"{path.name}.journal"
    folder.mkdir(parents=True, exist_ok=True)
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []  # without a last one that is torn
    size, notes = 0, list[Any]()
    for line in lines:
        size, more = json.loads(line)
        notes += more
    if len(notes) == len(tasks) and path.exists():
        return notes
    if not growing.exists() or growing.stat().st_size < size:
        size, notes, lines = 0, [], []
    if notes and title:
        log.info("  %s: resuming at %d%%", title, 100 * len(notes) / len(tasks))
    with naming(path), growing.open("ab") as stream, journal.open("ab") as record:
        stream.truncate(size)
        record.truncate(sum(len(line) + 1 for line in lines))
        saved, saved_at = len(notes), time.monotonic()
        with progress(title, len(tasks) - saved) as advance:
            for content, note in workers.map(make, tasks[saved:]):
                if workers.cluster and doubts(note):
                    content, note = make(tasks[len(notes)])
                size += stream.write(content)
                notes.append(json.loads(json.dumps(note)))
                advance(1)
                is_due = time.monotonic() - saved_at >= SECONDS_BETWEEN
                if is_due or (saved and len(notes) == len(tasks)):
                    stream.flush()
                    os.fsync(stream.fileno())
                    record.write(json.dumps([size, notes[saved:]]).encode() + b"\n")
                    record.flush()
                    saved, saved_at = len(notes), time.monotonic()
    growing.replace(path)
    return notes
