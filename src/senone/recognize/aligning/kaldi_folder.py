"""Alignments as Kaldi's scripts read them: transition ids, beside the model whose ids they are."""

from pathlib import Path
from typing import Self

import numpy as np

from senone.corpus.corpus import Utterance
from senone.io.files import copy
from senone.io.kaldi import Writer
from senone.io.output_folder import OutputFolder
from senone.io.tables import write_ark
from senone.io.text import write_lines
from senone.recognize.aligner import Aligner

_MODEL_FILES = ("final.mdl", "final.alimdl", "final.mat", "tree", "cmvn_opts", "delta_opts", "splice_opts")


class KaldiFolder:
    def __init__(self, folder: Path, aligner: Aligner, overwrite: bool):
        self._sources = [*(aligner.folder / name for name in _MODEL_FILES), aligner.lang.folder / "phones.txt"]
        self._own = folder / "ali.1.gz", folder / "num_jobs"
        self._folder = OutputFolder(folder, [*self._own, *(folder / path.name for path in self._sources)], overwrite)
        self._alignments: dict[str, np.ndarray] = {}

    def __enter__(self) -> Self:
        return self

    def add(self, utterance: Utterance, alignment: np.ndarray) -> None:
        self._alignments[utterance.id] = alignment

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is not None or not self._alignments:
            return
        with self._folder as folder:
            write_ark(self._own[0], sorted(self._alignments.items()), Writer.table_integers)
            write_lines(self._own[1], ["1"])
            for source in self._sources:
                if source.exists():
                    copy(source, folder.folder / source.name)
                else:
                    folder.discard(folder.folder / source.name)
