"""Importing torch and its companions quickly."""

import atexit
import functools
import gc
import importlib
from types import ModuleType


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
