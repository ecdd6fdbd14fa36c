"""Where PyTorch runs."""

import os
from functools import cache
from typing import Any, Literal

from senone.errors import SenoneError
from senone.runtime.progress import log

Device = Literal["cpu", "cuda"]


@cache
def _triton_works() -> bool:
    """It builds its launchers when it first meets the GPU, and slim images have no compiler for that."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        log.warning("the GPU is not used, because Triton does not work here: %s", error)
        return False
    return True


def chosen_device(wish: Device | None) -> Device:
    """By default, a GPU where there is one."""
    import torch

    has_gpu = wish != "cpu" and torch.cuda.is_available() and _triton_works()
    if wish == "cuda" and not has_gpu:
        raise SenoneError(
            "--device cuda needs an NVIDIA GPU, and a build of PyTorch for CUDA, with Triton and a C compiler"
        )
    return "cuda" if has_gpu else "cpu"


def runs_triton(tensor: Any) -> bool:
    """Triton's interpreter lets the GPU's kernels be checked without one."""
    return (tensor.is_cuda and _triton_works()) or os.environ.get("TRITON_INTERPRET") == "1"


def has_bfloat16(device: Device) -> bool:
    """Whether it multiplies bfloat16 itself. Elsewhere PyTorch emulates that, slowly."""
    import torch

    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
