"""What all figures share."""

import math
from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2166ac", "#e0601b", "#888888"


def panels_in_grid(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    columns = min(count, 2 if count == 4 and columns == 3 else columns)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    panels = [figure.add_subplot(rows, columns, cell + 1) for cell in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def plain(name: str, limit: int = 24) -> str:
    """Short, printable, and safe from matplotlib, which reads text between dollars as TeX."""
    name = name.encode(errors="replace").decode()
    return (name if len(name) <= limit else name[: limit - 1] + "…").replace("$", r"\$")
