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
        write_fst(path := Path(folder, "graph.fst"), fst)
        command = [sys.executable, "-P", str(Path(__file__).with_name("library.py")), str(path)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            reason = [f"it was stopped by signal {-done.returncode}: is memory short?"]
            reason += done.stderr.decode(errors="replace").strip().splitlines()
            raise SenoneError(f"the graph could not be built: {reason[0 if done.returncode < 0 else -1]}")
        return read_object(path, parse_fst)
