"""Kaldi's folders of online i-vectors, and the id that says which extractor they are from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from senone.errors import SenoneError
from senone.io.files import read_bytes
from senone.io.kaldi import Reader, Writer
from senone.io.tables import Table, write_ark
from senone.io.text import read_integer, write_lines

EXTRACTOR_ID = "final.ie.id"


def read_ivectors(folder: Path) -> tuple[Table[np.ndarray], int]:
    """With the number of frames from one to the next."""
    return Table.from_scp(folder / "ivector_online.scp", Reader.matrix), read_integer(folder / "ivector_period")


def write_ivectors(folder: Path, ivectors: Iterable[tuple[str, np.ndarray]], period: int, compress: bool) -> None:
    write = Writer.compressed if compress else Writer.array
    write_ark(folder / "ivector_online.1.ark", ivectors, write, folder / "ivector_online.scp")
    write_lines(folder / "ivector_period", [str(period)])


def write_extractor_id(extractor: Path, folder: Path) -> None:
    digest = hashlib.md5(read_bytes(extractor / "final.ie"), usedforsecurity=False)
    write_lines(folder / EXTRACTOR_ID, [digest.hexdigest()])


def check_same_extractor(model: Path, folder: Path) -> None:
    ids = model / EXTRACTOR_ID, folder / EXTRACTOR_ID
    if all(path.exists() for path in ids) and read_bytes(ids[0]).strip() != read_bytes(ids[1]).strip():
        message = f"its i-vectors are from another extractor than the model in {model} was trained with"
        raise SenoneError(message, folder)
