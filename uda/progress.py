"""Progress bars that stay out of the way of short work and of log files."""

import sys
from typing import Any

from lightning.pytorch.utilities import rank_zero_only
from tqdm.auto import tqdm


def progress_bar(description: str, total: int | None, unit: str = "image", done: int = 0) -> Any:
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        delay=1 if interactive else 5,
        mininterval=0.2 if interactive else 10,
        maxinterval=60,
        disable=getattr(rank_zero_only, "rank", 0) != 0,
    )
