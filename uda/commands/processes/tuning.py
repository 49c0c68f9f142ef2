"""Process-wide settings that make torch faster on a CPU."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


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
