"""How messages reach the terminal: results on stdout, everything else on stderr."""

import io
import logging
import sys

from uda.messages import log
from uda.ranks import rank


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def configure_console() -> None:
    """Only the first rank speaks, since all would say the same."""
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO if rank() == 0 else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def print_error(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
