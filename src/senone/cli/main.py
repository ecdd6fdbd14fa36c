"""The `senone` command: its start, its errors and its exit status."""

import gc
import os
import sys
from collections.abc import Sequence

from senone.errors import SenoneError
from senone.io.files import DISK_FULL
from senone.runtime.interrupts import Interrupts
from senone.runtime.progress import report_to_stderr

_PIPE_CLOSED = 141


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    words = list(arguments)
    try:
        with report_to_stderr():
            if words[:1] == ["steps"]:  # Kaldi's scripts have a syntax of their own
                from senone.cli.steps import steps

                return steps(*words[1:])
            from senone.cli.commands import run_command

            return run_command(words)
    except SenoneError as error:
        message = str(error)
    except BrokenPipeError:
        return _PIPE_CLOSED
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
        if error.errno in DISK_FULL:
            message += ". Free some space, and run the same command again"
    except MemoryError:
        message = "out of memory"
    print(f"error: {message}", file=sys.stderr)
    return 1


def main() -> None:
    # Before NumPy loads: senone's workers are the parallelism, and idle BLAS threads only slow the start.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # looking for them reads a file of every installed package
    gc.set_threshold(50_000)  # at the usual 700, the collector takes a tenth of the time of the imports
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    interrupts = Interrupts()
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        interrupts.exit()
    except BrokenPipeError:
        status = _PIPE_CLOSED
    if status == _PIPE_CLOSED:
        os._exit(status)  # Python's own flush at exit would fail again
    gc.freeze()  # so that it does not go through everything once more on the way out
    sys.exit(status)
