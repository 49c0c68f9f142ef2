"""A run's folder: where it is, who may write to it, and whether it belongs to these settings."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from uda.callbacks.storage import read_checkpoint
from uda.errors import UdaError
from uda.evaluation.records import RunFiles, read_json
from uda.files import PARTIAL, make_folder, unwritable, write_atomically
from uda.runs.identity import Identity, differences, method_defaults, short_hash
from uda.runs.settings import Settings

# A killed run's loader workers hold its lock until they notice, which takes up to five seconds.
LOCK_PATIENCE_SECONDS = 6


class RunFolder(RunFiles):
    def __init__(self, settings: Settings, identity: Identity, task: str) -> None:
        self.settings, self.identity, self.task = settings, identity, task
        code = short_hash(identity)
        parts = settings.dataset.name, task, settings.method.name, settings.backbone.label
        name = "_".join(re.sub(r"[^\w.-]+", "-", part)[:32] for part in parts)
        # By its hash alone, since a custom task is named after folders that may have been renamed.
        existing = next(iter(sorted(settings.runs_root.glob(f"*_{code}"))), None)
        super().__init__(
            settings.run_dir
            or existing
            or settings.runs_root / f"{name}_seed{settings.seed}_{code}"
        )

    def refuse_another_run(self) -> None:
        if self.identity_file.exists():
            if self.result.exists() or self.last.exists():
                self._require_same(read_json(self.identity_file), f"{self.path} holds")
        elif theirs := [file for file in self.written_files if file.exists()]:
            raise UdaError(f"{theirs[0]} would be overwritten. Choose an empty run_dir.")

    def resume_point(self) -> Path | None:
        path = self.settings.ckpt_path or (self.last if self.last.exists() else None)
        if path:
            checkpoint = read_checkpoint(path)
            if "optimizer_states" not in checkpoint or "identity" not in checkpoint:
                raise UdaError(f"{path} holds no training state. Resume from a run's last.ckpt.")
            self._require_same(checkpoint["identity"], f"{path} comes from")
        return path

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The operating system drops the lock when its process dies, so none is ever stale."""
        make_folder(self.path)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=LOCK_PATIENCE_SECONDS)
        except Timeout as error:
            raise UdaError(
                f"Another process is using {self.path}. Wait, stop it, or choose another run_dir."
            ) from error
        except OSError as error:
            raise unwritable(self.path, error) from error
        try:
            self.refuse_another_run()
            yield
        finally:
            lock.release()

    def begin(self, config: Mapping[str, Any]) -> None:
        for folder in (self.path, self.last.parent):
            for leftover in folder.glob(f".*{PARTIAL}"):
                leftover.unlink()
        write_atomically(self.identity_file, json.dumps(self.identity, indent=2) + "\n")
        text = yaml.safe_dump(_escaped(dict(config)), sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text)

    def _require_same(self, theirs: Identity, subject: str) -> None:
        if changes := differences(theirs, self.identity, method_defaults(self.settings)):
            listing = "".join(f"  {change}\n" for change in changes)
            raise UdaError(
                f"{subject} a different run:\n{listing}Restore these, or choose another run_dir."
            )


def _escaped(value: Any) -> Any:
    """OmegaConf would take `${` in a path for an interpolation."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    return value.replace("${", r"\${") if isinstance(value, str) else value
