"""The folder that `transcribe --lattices` fills: one of Kaldi's decoding folders, with its `words.txt`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from senone.io.files import copy
from senone.io.output_folder import OutputFolder
from senone.io.tables import ark_writer
from senone.io.text import write_lines
from senone.lattice.files import put_lattice
from senone.lattice.folders import PART_MARK, close_folder
from senone.recognize.model import Model, Result

_CHAIN_ACOUSTIC_SCALE = 10  # so that LM weights around 10 suit every kind of model
_FILES = "lat.1.gz", "num_jobs", "words.txt", "segments", "model"


class LatticeOutput:
    def __init__(self, folder: Path, overwrite: bool):
        self._folder = OutputFolder(folder, [*(folder / name for name in _FILES), *folder.glob("lat.*.gz")], overwrite)

    def storing(self, model: Model, results: Iterable[Result]) -> Iterator[Result]:
        """Pass on `results`. Later parts of a long utterance get keys of their own, and `segments` lists all parts."""
        folder, segments = self._folder.folder, list[str]()
        scale = _CHAIN_ACOUSTIC_SCALE if model.parts.file.transitions.topology.has_loop_pdfs else 1
        with self._folder:
            with ark_writer(folder / "lat.1.gz", put_lattice) as add:
                for name, parts in groupby(results, lambda result: result.utterance.id):
                    for number, result in enumerate(parts):
                        if result.lattice and not isinstance(result.transcript, Exception):
                            key, start = f"{name}{PART_MARK}{number:05}" if number else name, result.utterance.start
                            add(key, result.lattice.scaled(acoustic=scale))
                            end = start + result.transcript.duration
                            segments.append(f"{key} {result.utterance.recording.id} {start:.3f} {end:.3f}")
                        yield result
            close_folder(folder, 1)
            write_lines(folder / "segments", segments)
            write_lines(folder / "model", [str(model.parts.layout.folder.absolute())])
            copy(model.decoder.graph.folder / "words.txt", folder / "words.txt")
            for name in _FILES:
                self._folder.wrote(folder / name)
