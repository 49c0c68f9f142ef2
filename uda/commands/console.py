"""How messages reach the terminal: results on stdout, everything else on stderr."""

import io
import logging
import os
import sys

from uda.messages import log


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def configure_console() -> None:
    """Only the first rank speaks, since all would say the same."""
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def print_error(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
