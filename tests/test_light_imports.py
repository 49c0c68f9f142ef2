"""Reading and checking a task need no torch, and their progress suits a log file."""

import subprocess
import sys

from uda.progress import progress_bar

CHECK = """
import sys
from pathlib import Path
from uda.data import read_domain
from uda.data.checks import check_task
from uda.data.custom import custom
from uda.data.labels import class_map

Path("list.csv").write_text("path\\n" + read_domain(sys.argv[2]).samples[0].path)
check_task(custom([sys.argv[1]], "list.csv"), Path("cache"), say=print)
print(sorted({"torch", "torchvision", "lightning"} & sys.modules.keys()))
"""


def test_a_task_is_read_and_checked_without_torch(domains):
    call = sys.executable, "-c", CHECK, domains / "source", domains / "target"
    printed = subprocess.run(call, check=True, capture_output=True, text=True).stdout
    assert "Target list: 1 image" in printed and printed.endswith("[]\n")


def test_progress_in_a_log_file_is_whole_lines(capsys):
    with progress_bar("Outer", 4) as outer, progress_bar("Inner", 2, done=1) as inner:
        outer.refresh()
        inner.refresh()
    printed = capsys.readouterr().err
    assert [line.split()[:3] for line in printed.split("\n")] == [
        ["Outer:", "0%", "0/4"],
        ["Inner:", "50%", "1/2"],
        [],
    ]
    assert "\r" not in printed and "\x1b" not in printed
