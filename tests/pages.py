"""A run's page: what it holds, and the server that shows it."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

from support import start, wait


def data_in(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html, re.DOTALL)[1])


def page_data(folder):
    return data_in(Path(folder, "report.html").read_text())


@contextmanager
def serving(folder, *more, **options):
    """Yields the address of a real `uda review`, which is then killed without warning."""
    process, logs = start("review", folder, "open=false", *more, **options)
    try:
        out = logs / "out"
        while not (found := out.exists() and re.search(r"(http\S+)\n", out.read_text())):
            assert process.is_alive(), wait(process, logs).err
            time.sleep(0.02)
        yield found[1]
    finally:
        process.kill()
        assert "Traceback" not in (error := wait(process, logs).err), error
