"""Choices that depend on the machine, and leave a run's identity alone."""

import ctypes
import logging
import platform

import torch

from uda.errors import UdaError
from uda.networks.backbones.engines import has_bf16

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def can_use(gpu: torch.device | str, is_optional: bool) -> bool:
    """A GPU may be listed though its driver is too old, or torch has no kernels for it."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError) as error:
        problem = f"torch cannot use the GPU ({str(error).strip().splitlines()[0][:160]})"
        if not is_optional:
            raise UdaError(
                f"{problem}. Install a torch that suits it and its driver, or choose the CPU."
            ) from error
        log.warning(f"{problem}, so the CPU is used.")
        return False
    return True


def automatic_precision(accelerator: str) -> str:
    """bf16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if accelerator == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = accelerator == "cpu" and has_bf16()
    return "bf16-mixed" if native else "32-true"


def tune_process() -> None:
    """Process-wide settings, for the commands to make: a user's own program is left as it is."""
    # Weight decay drives idle weights into the subnormal range, where a CPU is many times slower.
    torch.set_flush_denormal(True)
    # Otherwise glibc hands each large tensor back to the kernel, and faults it in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)  # Or each decoding thread would keep its own peak.
