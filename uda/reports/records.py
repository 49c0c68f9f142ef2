"""Finished runs, and the rows that they form: one for each combination of settings."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from uda.answers.home import standing
from uda.errors import UdaError
from uda.storage.run_files import RunFiles

T = TypeVar("T")


@dataclass(frozen=True)
class TabledRun:
    folder: Path
    result: dict[str, Any]
    identity: dict[str, Any]

    @cached_property
    def settings(self) -> str:
        """Runs may share a row only if these are equal."""
        apart = "seed", "data.", "format_version"
        kept = {k: v for k, v in self.identity.items() if not k.startswith(apart)}
        return json.dumps(kept, sort_keys=True)

    @cached_property
    def data(self) -> tuple[str, ...]:
        """Runs may share a column only if these are equal."""
        return self.result["task"], *(v for k, v in self.identity.items() if k.startswith("data."))

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting by its dotted name, with the defaults that an identity leaves out."""
        return _flat(self.result["method_defaults"] | json.loads(self.settings))

    @property
    def described(self) -> tuple[str, str]:
        """The backbone, and the rule that chose the epoch."""
        backbone = self.result["backbone"]
        if self.result.get("adapter"):
            backbone += ", LoRA"
        elif self.result["frozen"]:
            backbone += ", frozen"
        return backbone, self.result["selection"]

    @property
    def variant(self) -> tuple[str, ...]:
        """Runs that share this are one method at several settings."""
        return *self.described, self.result["method"], self.result["title"]


Row = list[TabledRun]


def find_runs(root: Path) -> tuple[list[TabledRun], list[str]]:
    """The finished runs under `root`, and a line on each other run."""
    finished: dict[Any, TabledRun] = {}
    others = []
    for folder, _, names in sorted(os.walk(root)):
        run = RunFiles(folder)
        if run.identity_file.name not in names:
            continue
        if not run.result.exists():
            others.append(f"unfinished: {os.path.relpath(folder, root)}")
            continue
        try:
            record = TabledRun(run.path, standing(run)[0], run.read_identity())
            key = record.settings, record.data, record.result["seed"]
        except (UdaError, KeyError):
            others.append(f"damaged: {os.path.relpath(folder, root)}")
            continue
        if finished.setdefault(key, record) is not record:
            others.append(f"a repeat, counted once: {os.path.relpath(folder, root)}")
    return list(finished.values()), others


def swept_values(runs: Sequence[TabledRun]) -> dict[str, dict[str, Any]]:
    """For each `TabledRun.settings` of one method's runs, its values of the settings that vary."""
    # An earlier release's run lacks the later settings, and behaved as their defaults do.
    later = _flat({k: v for run in runs for k, v in run.result["method_defaults"].items()})
    values = {run.settings: later | run.values for run in runs}
    for key in {key for own in values.values() for key in own if key.endswith(".code")}:
        oldest_first = sorted(runs, key=lambda run: RunFiles(run.folder).result.stat().st_mtime_ns)
        hashes = list(dict.fromkeys(str(run.values.get(key)) for run in oldest_first))
        for own in values.values():
            own[key] = f"version {hashes.index(str(own.get(key))) + 1}"
    first = next(iter(values.values()))
    keys = sorted({key for own in values.values() for key in own})
    varied = [key for key in keys if any(own.get(key) != first.get(key) for own in values.values())]
    return {settings: {key: own.get(key) for key in varied} for settings, own in values.items()}


def as_overrides(values: dict[str, Any]) -> str:
    """Edited code has no override, and goes by the order in which its versions were run."""
    return ", ".join(v if k == "method.code" else f"{k}={v}" for k, v in values.items())


def row_names(records: Sequence[TabledRun]) -> dict[str, str]:
    """A name for each `TabledRun.settings`: the title, and what parts it from rows named alike."""
    names = {}
    for alike in grouped(records, lambda run: (run.result["title"], run.described)).values():
        # RSDA with no switch on is titled DANN too. Its method says so; its settings need not.
        by_method = grouped(alike, lambda run: run.result["method"])
        for method, runs in by_method.items():
            for settings, own in swept_values(runs).items():
                marks = as_overrides({"method": method} | own if len(by_method) > 1 else own)
                names[settings] = runs[0].result["title"] + (f" [{marks}]" if marks else "")
    return names


def in_table_order(runs: Sequence[TabledRun]) -> dict[str, Row]:
    """Methods with fewer settings first, each one's ablations before the whole, then by value."""

    def position(own: Row) -> tuple[Any, ...]:
        run = own[0]
        changed = min(sum(key.startswith("method.") for key in one.identity) for one in own)
        size = len(run.result["method_defaults"])
        return run.described, size, run.result["method"], -changed, run.result["title"]

    rows: dict[Any, Any] = {}
    for own in sorted(grouped(runs, lambda run: run.variant).values(), key=position):
        ranks = {s: list(map(by_value, v.values())) for s, v in swept_values(own).items()}
        by_settings = grouped(own, lambda run: run.settings)
        rows |= {s: by_settings[s] for s in sorted(sorted(ranks), key=ranks.__getitem__)}
    return rows


def by_value(value: Any) -> tuple[Any, ...]:
    """A key that sorts numbers as numbers, among values of any kind."""
    if isinstance(value, list):
        return 2, list(map(by_value, value))
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_nested = isinstance(value, dict)
        flat |= _flat({f"{key}.{k}": v for k, v in value.items()}) if is_nested else {key: value}
    return flat
