"""`dataset=domains`: a benchmark from the folders and feature files of one folder, or from YAML."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from uda.data.benchmarks.benchmark import Benchmark, Known, entries, no_such_task, ordered_pairs
from uda.data.benchmarks.protocols import Classes
from uda.data.domain import Task
from uda.data.readers.feature_formats import is_feature_file
from uda.data.readers.image_files import walk_images
from uda.errors import UdaError

Declared = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class _Found(Benchmark):
    places: Mapping[str, Path] = field(default_factory=dict)

    def locate(self, root: str | Path | None, code: str) -> Path:
        return self.places[code]


def domains(
    root: str | Path | None,
    task: str | None,
    domains: Declared | None = None,
    title: str = "The dataset",
    page: str = "its authors",
    train_lists: Sequence[str] = (),
    test_lists: Sequence[str] = (),
    protocol: str = "closed",
    shared_classes: Classes | None = None,
    source_classes: Classes = 0,
) -> Task:
    """`domains` maps each code to the fields of `Known`. Without it, `root` says what they are."""
    if domains:
        known = {str(code): Known(**own) for code, own in domains.items()}
        layout = ", ".join(own.names[0] for own in known.values())
        benchmark = Benchmark(title, page, layout, known)
    else:
        tasks = _tasks_in(root)
        if task not in tasks:
            raise no_such_task(task, tasks)
        places = tasks[task]
        benchmark = _Found(title, page, "", {name: Known([name]) for name in places}, places=places)
    benchmark = replace(benchmark, lists=train_lists, test_lists=test_lists)
    return benchmark.load(root, task, protocol, shared_classes, source_classes)


def tasks_of(root: str | Path | None, domains: Declared | None = None) -> list[str]:
    return list(ordered_pairs(domains) if domains else _tasks_in(root))


def _tasks_in(root: str | Path | None) -> dict[str, dict[str, Path]]:
    """For each task, where each domain lies.

    The field's A_A.csv and A_B.csv are the two sides of A-B, from a network that was trained on A.
    """
    places = _places(root)
    sources = [name[: len(name) // 2] for name in places]
    sources = [source for source in sources if f"{source}_{source}" in places]
    tasks: dict[str, dict[str, Path]] = {}
    for source in sources:
        prefix = f"{source}_"
        own = {n.removeprefix(prefix): path for n, path in places.items() if n.startswith(prefix)}
        tasks |= {f"{source}-{target}": own for target in own if target != source}
    return tasks or dict.fromkeys(ordered_pairs(places), places)


def _places(root: str | Path | None) -> dict[str, Path]:
    if not root:
        raise UdaError(
            "Set dataset.root to a folder with a folder or feature file for each domain."
        )
    places: dict[str, Path] = {}
    for path in entries(Path(os.path.abspath(Path(root).expanduser()))):
        if is_feature_file(path) or _holds_images(path):
            name = path.name if path.is_dir() else path.stem
            if places.setdefault(name, path) != path:
                raise UdaError(f"{places[name]} and {path} are both the domain {name}. Move one.")
    if len(places) < 2:
        raise UdaError(
            f"dataset.root={root} must hold two domains or more, each a folder of images or a "
            f"feature file. It has {', '.join(places) or 'none'}."
        )
    if len(ordered_pairs(places)) < len(places) * (len(places) - 1):
        raise UdaError(f"Two tasks in {root} have one name. Take the hyphens out of its domains.")
    return places


def _holds_images(path: Path) -> bool:
    """The figures in a folder of runs do not make it a domain."""
    return path.is_dir() and not any(path.glob("*/identity.json")) and any(walk_images(path))
