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


FLOATS, DOUBLES, INTS, LONGS = "*fp32", "*fp64", "*i32", "*i64"
SIGNATURES = {
    "sum_arcs": [INTS, FLOATS, INTS, INTS, *[FLOATS] * 3, "i32", 16, 64],
    "numerator": [LONGS, LONGS, FLOATS, FLOATS, *[DOUBLES] * 3, FLOATS, INTS, "i32", 256],
    "lstm_forward": [FLOATS, FLOATS, "i32", FLOATS, FLOATS, "i32", 512],
    "lstm_backward": [FLOATS, FLOATS, "i32", *[FLOATS] * 5, "i32", 512],
    "add_clipped": [FLOATS, "fp32", "fp32", "fp32", FLOATS, "i32", 1024],
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_kernel_compiles_for_an_h100(name, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton", reason="needs Triton")
    from triton.backends.compiler import GPUTarget

    from senone.nnet import triton_kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(triton_kernels, name)
    kinds = dict(zip(kernel.arg_names, SIGNATURES[name], strict=True))
    constants = {argument: kind for argument, kind in kinds.items() if isinstance(kind, int)}
    source = triton.compiler.ASTSource(kernel, kinds | dict.fromkeys(constants, "constexpr"), constants)
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
