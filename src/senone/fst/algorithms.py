"""Determinisation and minimisation, by OpenFst through kaldifst. FSTs cross over as files, not arc by arc."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kaldifst

from senone.errors import SenoneError
from senone.fst.files import parse_fst, write_fst
from senone.fst.fst import Fst
from senone.io.kaldi import read_object


def _apply(owned: list[Fst], *algorithms: Callable[[Any], object]) -> Fst:
    """Takes the FST out of `owned`, so that its memory is free while the library works."""
    with TemporaryDirectory(prefix="senone-") as folder:
        path = Path(folder, "graph.fst")
        write_fst(path, owned.pop())
        machine = kaldifst.StdVectorFst.read(str(path))
        kaldifst.connect(machine)
        if not machine.num_states:
            raise SenoneError("the graph is empty: no word sequence can reach its end")
        for algorithm in algorithms:
            algorithm(machine)
        if not machine.write(str(path)):
            raise SenoneError("could not be written: is the disk full?", path)
        del machine
        return read_object(path, parse_fst)


def _determinize(machine: Any) -> None:
    try:
        kaldifst.determinize_star(machine, use_log=True)
    except RuntimeError:
        raise SenoneError("the graph can't be determinised: it lacks disambiguation symbols") from None


def optimize(fst: Fst) -> Fst:
    """Remove epsilons, determinise in the log semiring, and minimise without moving weights."""
    owned = [fst]
    del fst
    return _apply(owned, _determinize, kaldifst.minimize_encoded)


def compact(fst: Fst) -> Fst:
    """Remove epsilons and merge equivalent states, in an FST that need not be deterministic."""
    return _apply([fst], kaldifst.rmepsilon, kaldifst.minimize_encoded)
