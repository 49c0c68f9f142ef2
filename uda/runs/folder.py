"""A run's folder: where it is, who may write to it, and whether it belongs to these settings."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from uda.errors import UdaError
from uda.runs.config.compose import escaped
from uda.runs.config.identity import Identity, differences, in_format_1, short_hash
from uda.runs.config.settings import MethodSettings
from uda.storage.atomic import PARTIAL, make_folder, unwritable, write_atomically
from uda.storage.checkpoints import read_checkpoint
from uda.storage.run_files import RunFiles, read_json

# A killed run's loader workers hold its lock until they notice, which takes up to five seconds.
LOCK_PATIENCE_SECONDS = 6


def default_path(runs_root: Path, identity: Identity, method: MethodSettings, *names: str) -> Path:
    """Found by its hash alone, since a task is named after folders that may have been renamed."""
    own = sorted(runs_root.glob(f"*_{short_hash(identity)}"))
    released = (
        path
        for old in in_format_1(identity, method.from_recipe)
        for path in sorted(runs_root.glob(f"*_{short_hash(old)}"))
        if (folder := RunFolder(path, identity, method)).has_begun
        and "format_version" not in folder.as_stored(read_json(folder.identity_file))
    )
    name = "_".join(re.sub(r"[^\w.-]+", "-", part)[:32] for part in names)
    new = runs_root / f"{name}_seed{identity['seed']}_{short_hash(identity)}"
    return own[0] if own else next(released, new)


class RunFolder(RunFiles):
    """`defaults` are the method's, which an identity leaves out and a message needs."""

    def __init__(self, path: Path, identity: Identity, method: MethodSettings) -> None:
        super().__init__(path)
        self.identity, self.defaults, self._from_recipe = (
            identity,
            method.defaults,
            method.from_recipe,
        )

    @property
    def has_begun(self) -> bool:
        return self.identity_file.exists() and (self.result.exists() or self.last.exists())

    def as_stored(self, stored: Identity) -> Identity:
        """This run's identity, in the format of one that was stored."""
        if "format_version" in stored:
            return self.identity
        if (target := self.identity.get("method._target_")) and self.config.exists():
            # Format 1 kept the class in its config alone, by any of its import paths.
            named = yaml.safe_load(self.config.read_bytes())["method"]["_target_"]
            if re.findall(r"\w+", named)[-1] != target.rpartition(".")[2]:
                return self.identity
        forms = in_format_1(self.identity, self._from_recipe)
        return stored if stored in forms else forms[0]

    def refuse_another_run(self) -> None:
        if self.has_begun:
            self._take_over(read_json(self.identity_file), f"{self.path} holds")
        elif not self.identity_file.exists() and (
            theirs := [file for file in self.written_files if file.exists()]
        ):
            raise UdaError(f"{theirs[0]} would be overwritten. Choose an empty run_dir.")

    def resume_point(self, given: Path | None) -> Path | None:
        path = given or (self.last if self.last.exists() else None)
        if path:
            checkpoint = read_checkpoint(path)
            if "optimizer_states" not in checkpoint or "identity" not in checkpoint:
                raise UdaError(f"{path} holds no training state. Resume from a run's last.ckpt.")
            self._take_over(checkpoint["identity"], f"{path} comes from")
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
        text = yaml.safe_dump(escaped(dict(config)), sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text)

    def _take_over(self, stored: Identity, subject: str) -> None:
        """A run keeps the identity that it began with."""
        if changes := differences(stored, self.as_stored(stored), self.defaults):
            listing = "".join(f"  {change}\n" for change in changes)
            raise UdaError(
                f"{subject} a different run:\n{listing}Restore these, or choose another run_dir."
            )
        self.identity = stored
