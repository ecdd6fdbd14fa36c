"""The GPU's path, beside the processor's: on a GPU if there is one, and otherwise in Triton's interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_the_triton_kernels_equal_the_processors():
    pytest.importorskip("triton", reason="needs Triton")
    script = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
    done = subprocess.run([sys.executable, script, "--check-only"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert done.stdout.count("agrees") == 3
