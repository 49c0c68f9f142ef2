"""How long `uda review` takes to refit, and its page to open, on a small and on a large target.

The images are tiny, and the backbones are random projections as wide as those of `best`. Neither a
refit nor the page embeds an image, so what counts is the number and the width of the features.
"""

import logging
import shutil
import statistics
import tempfile
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from digit_folders import write_class_folders
from playwright.sync_api import sync_playwright
from timing import Row, seconds
from torch import nn

import uda
from uda.review.server import listen
from uda.review.session import Session

SIZES, CLASSES, SOURCE, SIDE, BATCH = (3_000, 100_000), 31, 3_000, 16, 10
BACKBONES = "speed_review.Narrow", "speed_review.Wide"


class Narrow(nn.Sequential):
    def __init__(self, width: int = 384) -> None:
        super().__init__(nn.Flatten(), nn.Linear(3 * SIDE**2, width))


class Wide(Narrow):
    def __init__(self) -> None:
        super().__init__(768)


def review(scratch: Path, rounds: int = 5, sizes: Sequence[int] = SIZES) -> Iterator[Row]:
    """Medians, taken in Chromium against the real server. A refit includes redrawing the page."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        yield Row("`uda review`", "not measured: no chromium on PATH", "", "")
        return
    for size in sizes:
        session = Session(_run(scratch / f"review{size}", size), trust=BACKBONES)
        session.wait_until_ready()
        server, address = listen(session)
        threading.Thread(target=server.run, daemon=True).start()
        opening, refit, check = _timed(chromium, address, rounds)
        session.close()
        yield Row(f"`uda review`: a refit, {size:,} images", f"{refit:.2f} s", "", "")
        yield Row(f"`uda review`: an answer in Check, {size:,} images", f"{check:.2f} s", "", "")
        yield Row(f"`uda review`: opening the page, {size:,} images", f"{opening:.2f} s", "", "")


def _run(folder: Path, size: int) -> Path:
    rng = np.random.default_rng(0)
    patterns = rng.normal(128, 20, (CLASSES, SIDE, SIDE))
    for domain, count in (("source", SOURCE), ("target", size)):
        labels = np.arange(count) % CLASSES
        images = (patterns[labels] + rng.normal(0, 50, (count, SIDE, SIDE))).clip(0, 255)
        write_class_folders(images.astype(np.uint8), labels, folder / domain)
    settings = {"cache_dir": folder / "cache", "run_dir": folder / "run", "report": False}
    for member, name in zip(("backbone", "backbone.second"), BACKBONES, strict=True):
        settings |= {f"{member}.library": "python", f"{member}.name": name}
        settings[f"{member}.image_size"] = SIDE
    settings["dataset.image_size"] = SIDE
    return uda.adapt(folder / "source", folder / "target", settings=settings).folder


def _timed(chromium: str, address: str, rounds: int) -> tuple[float, float, float]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()

        def open_page() -> None:
            page.goto(address)
            page.locator("main figure img").evaluate("image => image.decode()")

        openings, refits = [seconds(open_page) for _ in range(rounds)], []
        for _ in range(rounds):
            page.evaluate(
                """count => act("teach", {changes: Object.fromEntries(
                    data.questions.slice(0, count).map(id => [id, predictionOf(id)]))})""",
                BATCH,
            )
            refits.append(seconds(lambda: page.evaluate("refit()")))
        answer = 'n => act("check", {changes: {[data.audit[n]]: data.classes[0]}, size: 200})'
        checks = [seconds(partial(page.evaluate, answer, number)) for number in range(60)]
        if page.evaluate("data.fits") != rounds:
            raise RuntimeError(f"A refit failed: {page.locator('#notice').inner_text()}")
    return statistics.median(openings), statistics.median(refits), statistics.median(checks)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as place:
        for row in review(Path(place)):
            print(f"| {' | '.join(row)} |", flush=True)
