"""Progress bars that stay out of the way of short work and of log files."""

import multiprocessing
import sys
from typing import Any

from tqdm.auto import tqdm

from uda.ranks import rank


class _LogLines:
    """A log file cannot redraw a bar, so each state gets a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress_bar(description: str, total: int | None, unit: str = "image", done: int = 0) -> Any:
    """Only the first rank shows one."""
    style: dict[str, Any] = {"dynamic_ncols": True, "delay": 1, "mininterval": 0.2}
    if not sys.stderr.isatty() or multiprocessing.parent_process():  # Workers share a terminal.
        style = {"file": _LogLines(), "position": 0, "ncols": 0, "delay": 5, "mininterval": 30}
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        maxinterval=60,
        disable=rank() > 0,
        **style,
    )
