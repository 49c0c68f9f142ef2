"""A run's folder: who may write to it, and whether it belongs to these settings."""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from uda.choices import Embedding
from uda.errors import UdaError
from uda.messages import log
from uda.runs.config.compose import escaped
from uda.runs.config.identity import Identity, differences
from uda.runs.config.methods import MethodSettings
from uda.runs.legacy import comparable
from uda.storage.atomic import PARTIAL, make_folder, write_atomically
from uda.storage.locks import acquired
from uda.storage.run_files import RunFiles, read_json

# A killed run's loader workers hold its lock until they notice, which takes up to five seconds.
LOCK_PATIENCE_SECONDS = 6


class Begun(NamedTuple):
    """A checkpoint to go on from, with the spec of its `backbone` and the rows that it `logged`."""

    path: Path
    backbone: dict[str, Any]
    embedding: Embedding
    precision: str
    logged: dict[int, dict[str, float]]
    seconds: float


class RunFolder(RunFiles):
    """`identity` is that of the command, until it takes over a stored run's."""

    def __init__(self, path: Path, identity: Identity, method: MethodSettings) -> None:
        super().__init__(path)
        self.identity, self._wanted, self._method = identity, identity, method

    def differences_from(self, run: RunFiles) -> list[str]:
        return self._differences(read_json(run.identity_file), run)

    def refuse_another_run(self) -> None:
        if self.has_begun:
            self._take_over(read_json(self.identity_file), self, f"{self.path} holds")
        elif not self.identity_file.exists() and (
            theirs := [file for file in self.written_files if os.path.lexists(file)]
        ):
            raise UdaError(f"{theirs[0]} would be overwritten. Choose an empty run_dir.")

    def resume_point(self, given: Path | None) -> Begun | None:
        if not (path := given or (self.last if self.last.exists() else None)):
            return None
        from uda.storage.checkpoints import read_checkpoint  # A finished run needs no torch.

        checkpoint = read_checkpoint(path)
        if checkpoint.get("only_predicts") and not given:
            return None
        if "optimizer_states" not in checkpoint or "identity" not in checkpoint:
            raise UdaError(f"{path} holds no training state. Resume from a run's last.ckpt.")
        self._take_over(checkpoint["identity"], RunFiles(path.parent.parent), f"{path} comes from")
        spec, logged = (
            checkpoint["hyper_parameters"]["backbone"],
            checkpoint["callbacks"]["History"],
        )
        how, seconds = (checkpoint["embedding"], checkpoint["precision"]), checkpoint.get("seconds")
        return Begun(path, spec, *how, logged["rows"], seconds or 0)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        make_folder(self.path)
        if_taken = (
            f"Another process is using {self.path}. Wait, stop it, or choose another run_dir."
        )
        lock = acquired(self.path / ".lock", LOCK_PATIENCE_SECONDS, if_taken)
        try:
            self.refuse_another_run()
            yield
        finally:
            lock.release()

    def begin(self, config: Mapping[str, Any]) -> None:
        for folder in (self.path, self.last.parent):
            for leftover in folder.glob(f".*{PARTIAL}"):
                leftover.unlink()
        self.coming_head.unlink(missing_ok=True)
        write_atomically(self.identity_file, json.dumps(self.identity, indent=2) + "\n")
        text = yaml.safe_dump(escaped(dict(config)), sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text)

    def put_head_in_place(self) -> None:
        """It replaces last.ckpt, which a resume needs until there is a result."""
        if self.result.exists() and self.coming_head.exists():
            self.coming_head.replace(self.last)

    def write_metrics(self, rows: Mapping[int, dict[str, float]], is_final: bool = False) -> None:
        columns = sorted({name for row in rows.values() for name in row} - {"epoch"})
        path, text = self.metrics, io.StringIO()
        writer = csv.DictWriter(text, ["step", "epoch", *columns], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"step": step} | row for step, row in rows.items())
        try:
            write_atomically(path, text.getvalue())
        except UdaError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            # Windows replaces no file that is open, as a log that someone watches is.
            try:
                path.write_bytes(text.getvalue().encode())
            except OSError:
                message = f"Cannot write {path}. If another program has it open, close it."
                if is_final:
                    raise UdaError(f"{message} The same command then finishes the run.") from error
                log.warning(f"{message} Training goes on, and no row is lost.")

    def _take_over(self, stored: Identity, run: RunFiles, subject: str) -> None:
        """A run keeps the identity that it began with."""
        if changes := self._differences(stored, run):
            listing = "".join(f"  {change}\n" for change in changes)
            raise UdaError(
                f"{subject} a different run:\n{listing}Restore these, or choose another run_dir."
            )
        self.identity = stored

    def _differences(self, stored: Identity, run: RunFiles) -> list[str]:
        then, now = comparable(stored, self._wanted, run, self._method)
        return differences(then, now, self._method.defaults)
