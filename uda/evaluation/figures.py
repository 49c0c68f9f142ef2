"""Released names, which live in `uda.reports.figures`."""

from uda.reports.figures import *  # noqa: F403
