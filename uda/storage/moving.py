"""Finding a run's images and folders again, after it has moved together with its project."""

import os
from pathlib import Path
from typing import Any

from uda.storage.run_files import RunFiles


def relocated(value: Any, run: RunFiles) -> Any:
    """Each absolute path that is gone, however deep, as the longest end of it that lies near."""
    if isinstance(value, dict):
        return {key: relocated(item, run) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, run) for item in value]
    if not isinstance(value, str) or not os.path.isabs(value) or os.path.exists(value):
        return value
    parts, folders = Path(value).parts, run.path.resolve().parents
    near = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)) for folder in folders)
    return str(next(filter(os.path.exists, near), value))


def runs_root_now(run: RunFiles, runs_root: str, made_in: str | None) -> str:
    """Where the successor of a run goes. An earlier release did not record `made_in`."""
    here = run.path.resolve()
    if (
        str(here) == made_in
        or not made_in
        and here.is_relative_to(Path(runs_root).resolve().parent)
    ):
        return runs_root
    root, beside = Path(runs_root).resolve(), Path(made_in or here).parent
    return str(
        here.parent / root.relative_to(beside) if root.is_relative_to(beside) else here.parent
    )
