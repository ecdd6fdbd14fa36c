"""Running one side of a comparison, and printing the two together."""

import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident size of the largest process."""
    output: str


def measure(command: str, folder: Path, cores: int = 1) -> Cost:
    """A shell command's whole cost, start-up included, on the first `cores` cores."""
    environment = {name: value for name, value in os.environ.items() if name not in _SLOW_BLAS_SETTINGS}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LC_ALL": "C.UTF-8"}
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    # GNU time's own small process keeps this one's memory out of the peak, which a fork would inherit.
    timed = [
        "time",
        "-f",
        "%U %S %M",
        "-o",
        "usage",
        "taskset",
        "-c",
        allowed,
        "bash",
        "-eo",
        "pipefail",
        "-c",
        command,
    ]
    began = time.perf_counter()
    done = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(f"failed: {command}\n{done.stderr[-2000:]}")
    user, system, kilobytes = map(float, (folder / "usage").read_text().split())
    return Cost(seconds, user + system, kilobytes / 1024, done.stdout)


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
