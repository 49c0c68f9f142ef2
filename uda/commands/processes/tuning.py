"""Process-wide settings that make torch faster to import, and faster on a CPU."""

import atexit
import ctypes
import functools
import gc
import importlib
import platform
from types import ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@functools.cache
def import_for_good(name: str) -> ModuleType:
    """Imports make millions of lasting objects, which the garbage collector is told to leave alone.

    It would otherwise spend seconds searching them, during the import and again at exit.
    """
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


atexit.register(gc.freeze)


def tune_process() -> None:
    """Process-wide settings, for the commands to make: a user's own program is left as it is."""
    torch = import_for_good("torch")
    # Weight decay drives idle weights into the subnormal range, where a CPU is many times slower.
    torch.set_flush_denormal(True)
    # Otherwise glibc hands each large tensor back to the kernel, and faults it in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_ARENA_MAX, 1)  # Or each decoding thread would keep its own peak.
