"""Running one side of a comparison, and printing the two together."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

_SLOW_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident size of the largest process."""
    output: str


def measure(command: str, folder: Path, cores: int = 1, first_core: int = 0, variables: Mapping[str, str] = {}) -> Cost:
    """A shell command's whole cost, start-up included. `variables` are set in its shell, and not exported."""
    environment = {name: value for name, value in os.environ.items() if name not in _SLOW_SETTINGS}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LC_ALL": "C.UTF-8"}
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[first_core : first_core + cores]))
    script = "".join(f"{name}={shlex.quote(value)}; " for name, value in variables.items()) + command
    with NamedTemporaryFile("r") as peak, TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        # GNU time's own small process keeps this one's memory out of the peak, which a fork would inherit.
        timed = f"time -f %M -o {peak.name} taskset -c {allowed} bash -eo pipefail -c".split()
        began = time.perf_counter()
        with subprocess.Popen([*timed, script], cwd=folder, env=environment, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"failed: {script}\n{output.read()[-1000:]}{errors.read()[-2000:]}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024, output.read())


def processor() -> str:
    return "".join(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1])


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(work: str, ours: Cost, theirs: Cost, target: float, note: str = "") -> None:
    ratio = theirs.seconds / ours.seconds
    sides = [f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB" for cost in (ours, theirs)]
    row([work, *sides, f"{ratio:.2f}x", f"{target:g}x: {_verdict(ratio >= target)}", note])


def limit(work: str, value: float, most: float, unit: str, note: str = "") -> None:
    row([work, f"{value:.2f} {unit}", "", "", f"{most:g} {unit}: {_verdict(value <= most)}", note])


def row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
