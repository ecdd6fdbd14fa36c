"""Epsilon removal and exact minimisation, by OpenFst through kaldifst. FSTs cross over as files, not arc by arc.

The library runs in a process of its own. In this one it would hold the GIL, keep the memory that it had used, and
hang a later `import vosk`, which brings another copy of OpenFst.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from senone.errors import SenoneError
from senone.fst.files import parse_fst, write_fst
from senone.fst.fst import Fst
from senone.io.kaldi import read_object


def compact(fst: Fst) -> Fst:
    """Remove epsilons and merge equivalent states, in an FST that need not be deterministic."""
    with TemporaryDirectory(prefix="senone-") as folder:
        path = Path(folder, "graph.fst")
        write_fst(path, fst)
        command = [sys.executable, "-P", str(Path(__file__).with_name("library.py")), str(path)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            complaints = done.stderr.decode(errors="replace").strip().splitlines()
            if done.returncode > 0 and complaints:
                raise SenoneError(f"the graph could not be built: {complaints[-1]}")
            raise SenoneError(f"building the graph ended with status {done.returncode}: is memory short?")
        return read_object(path, parse_fst)
