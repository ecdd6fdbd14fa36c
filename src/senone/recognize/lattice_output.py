"""The folder that `transcribe --lattices` fills: one of Kaldi's decoding folders, with its `words.txt`."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

from senone.corpus.data_dir import is_data_dir
from senone.errors import SenoneError
from senone.io.output_folder import OutputFolder
from senone.io.tables import ark_writer
from senone.io.text import write_lines
from senone.lattice.files import put_lattice
from senone.lattice.folders import MODEL_POINTER, close_folder, part_key
from senone.recognize.model import Model
from senone.recognize.runs import Result

_CHAIN_ACOUSTIC_SCALE = 10  # so that LM weights around 10 suit every kind of model
_FILES = "lat.1.gz", "num_jobs", "words.txt", "segments", MODEL_POINTER


class LatticeOutput:
    def __init__(self, folder: Path, overwrite: bool):
        if is_data_dir(folder):
            raise SenoneError("is a data directory, which the lattices' `segments` would change: name another", folder)
        self._folder = OutputFolder(folder, [*(folder / name for name in _FILES), *folder.glob("lat.*.gz")], overwrite)

    def storing(self, model: Model, results: Iterator[Result]) -> Iterator[Result]:
        """Pass on `results`. The folder is not touched unless one of them has a lattice."""
        for result in results:
            if result.lattice:
                yield from self._store(model, chain([result], results))
            else:
                yield result

    def _store(self, model: Model, results: Iterable[Result]) -> Iterator[Result]:
        """Later parts of a long utterance get keys of their own, and `segments` lists all parts."""
        folder, segments = self._folder.folder, list[str]()
        scale = _CHAIN_ACOUSTIC_SCALE if model.parts.file.transitions.topology.is_chain else 1
        with self._folder:
            with ark_writer(folder / "lat.1.gz", put_lattice) as add:
                for name, parts in groupby(results, lambda result: result.utterance.id):
                    for number, result in enumerate(parts):
                        if result.lattice and not isinstance(result.transcript, Exception):
                            key, start = part_key(name, number), result.utterance.start
                            add(key, result.lattice.scaled(acoustic=scale))
                            end = start + result.transcript.duration
                            segments.append(f"{key} {result.utterance.recording.id} {start:.3f} {end:.3f}")
                        yield result
            close_folder(folder, 1)
            write_lines(folder / "segments", segments)
            write_lines(folder / MODEL_POINTER, [str(model.parts.layout.folder.absolute())])
            model.decoder.graph.words.write(folder / "words.txt")
