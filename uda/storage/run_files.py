"""The files of a run's folder, and reading them back."""

import csv
import hashlib
import json
import os
import shlex
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from uda.errors import UdaError
from uda.messages import log
from uda.storage import upgrade
from uda.storage.csv_files import read_csv, unescaped

Curves = dict[str, tuple[list[int], list[float]]]
_SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # Ten times as fast, where built.


class RunFiles:
    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.config, self.identity_file = path / "config.yaml", path / "identity.json"
        self.metrics, self.predictions = path / "metrics.csv", path / "predictions.csv"
        self.last, self.model = path / "checkpoints/last.ckpt", path / "checkpoints/model.ckpt"
        self.coming_head = path / "checkpoints/.head.ckpt"
        self.diagnostics, self.result = path / "diagnostics.pt", path / "result.json"
        self.review, self.report = path / "review.csv", path / "report.html"
        self.audit, self.audit_result = path / "audit.csv", path / "audit.json"
        self.suspects, self.asked = path / "suspects.csv", path / "asked.json"
        self.answers, self.contents = path / "answers.jsonl", path / "predictions.hashes"
        self.wandb_id, self.wandb_closed = path / "wandb_id", path / "wandb_closed"
        self.page_state, self.forms_seen = path / "review.json", path / ".forms.json"

    @classmethod
    def of_model(cls, model: str | Path) -> "RunFiles | None":
        """The run whose folder or checkpoint this is, if it still lies in one."""
        place = Path(os.path.realpath(model))
        run = cls(place if place.is_dir() else place.parent.parent)
        is_its_own = place in (run.path, run.model, run.last)
        return run if is_its_own and run.identity_file.exists() else None

    @staticmethod
    def model_at(place: Path) -> Path:
        """The file that a run's folder stands for. With `save_model=false` that is last.ckpt."""
        run = RunFiles(place if os.path.isdir(place) else place.parent.parent)
        if place not in (run.path, run.model):
            return place
        is_kept = not os.path.exists(run.model) and all(map(os.path.exists, (run.result, run.last)))
        if not (is_kept and run.read_config().get("save_model") is False):
            return run.model
        return run.coming_head if run.coming_head.exists() else run.last

    @property
    def name(self) -> str:
        """Short, and the same wherever the folder is."""
        try:
            return hashlib.sha256(self.identity_file.read_bytes()).hexdigest()[:16]
        except OSError as error:
            raise _damaged(self.identity_file) from error

    @property
    def written_files(self) -> list[Path]:
        """Every file that a run may write."""
        return [file for file in vars(RunFiles(self.path)).values() if file != self.path]

    @property
    def has_begun(self) -> bool:
        """Whether it holds work: a run's, or the user's answers."""
        work = self.result, self.last, self.model, self.review, self.audit, self.answers
        return self.identity_file.exists() and any(file.exists() for file in work)

    def successors(self) -> list["RunFiles"]:
        """The run that `uda review` has saved from this one, the one saved from that, and so on."""
        chain, seen = [self], {self.path.resolve()}
        while (state := chain[-1].page_state).exists() and "saved" in read_json(state):
            following = RunFiles((chain[-1].path / read_json(state)["saved"]).resolve())
            if following.path in seen or not following.result.exists():
                break
            chain.append(following)
            seen.add(following.path)
        return chain[1:]

    def warn_if_superseded(self) -> None:
        if later := self.successors():
            log.warning(
                f"The model of {self.path.name} has not had your answers. The one that has is in "
                f"{shlex.quote(str(later[-1].path))}"
            )

    def read_result(self) -> dict[str, Any]:
        return upgrade.result(read_json(self.result))

    def read_config(self) -> dict[str, Any]:
        try:
            return upgrade.config(yaml.load(self.config.read_bytes(), _SafeLoader))
        except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            raise _damaged(self.config) from error

    def read_identity(self) -> dict[str, Any]:
        stored = read_json(self.identity_file)
        needs_config = upgrade.has_other_defaults(stored) and self.config.exists()
        try:
            return upgrade.identity(stored, self.read_config() if needs_config else None)
        except KeyError as error:
            raise _damaged(self.identity_file) from error

    def read_asked(self) -> dict[str, Any]:
        """The content of the `images` that it asked about, by path, and the plan of its `audit`."""
        return read_json(self.asked) if self.asked.exists() else {}

    def read_contents(self) -> str:
        """The hashes of the predicted images' contents, one after another."""
        try:
            return self.contents.read_text("ascii")
        except (OSError, ValueError) as error:
            raise _damaged(self.contents) from error

    def read_predictions(self) -> tuple[list[str], list[str], list[float]]:
        """The paths, classes and confidences."""
        try:
            rows = [list(map(unescaped, row[:3])) for row in read_csv(self.predictions)[1:]]
            paths, names, confidences = zip(*rows, strict=True)
            return list(paths), list(names), list(map(float, confidences))
        except (OSError, ValueError, csv.Error) as error:
            raise _damaged(self.predictions) from error

    def target_folder(self) -> str:
        """The deepest folder that holds every predicted image, or nothing if there is none."""
        with suppress(UdaError, ValueError):
            return os.path.commonpath(set(map(os.path.dirname, self.read_predictions()[0])))
        return ""

    def curves(self) -> Curves:
        """The steps and values of each column of metrics.csv."""
        curves: Curves = defaultdict(lambda: ([], []))
        try:
            for row in csv.DictReader(self.metrics.read_text("utf-8-sig").splitlines()):
                step = int(row.pop("step"))
                for name, value in row.items():
                    if value:
                        curves[name][0].append(step)
                        curves[name][1].append(float(value))
        except (OSError, KeyError, ValueError, TypeError) as error:
            raise _damaged(self.metrics) from error
        return dict(curves)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(path) from error


def is_intact(checkpoint: str | Path) -> bool:
    """By the archive's checksums, which torch.load does not verify."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except Exception:  # A damaged directory fails in many ways.
        return False


def _damaged(path: Path) -> UdaError:
    return UdaError(f"{path} is missing or damaged. Restore it, or move its run's folder away.")
