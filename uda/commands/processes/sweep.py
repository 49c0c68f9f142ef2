"""A sweep's tasks and summary. Jobs may run elsewhere, so each leaves its outcome in a file."""

import json
import math
import shlex
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from uda.choices import require_label_free
from uda.commands.console import print_error
from uda.commands.parsing.overrides import literal
from uda.commands.processes.parallel import leading, make_plan
from uda.errors import UdaError
from uda.messages import log
from uda.ranks import rank
from uda.storage.atomic import write_atomically

DOMAINS = "uda.data.benchmarks.domains.domains"
OFFLINE_RUNS = "*/wandb/offline-run-*"


def record_outcome(status: str, detail: str) -> None:
    if rank() == 0:
        hydra = HydraConfig.get()
        typed = [override.removeprefix("++") for override in hydra.overrides.task]
        outcome = {"status": status, "detail": detail, "overrides": typed}
        runtime: Any = OmegaConf.to_container(hydra.runtime)  # Unresolved: a path may hold "${".
        write_atomically(Path(runtime["output_dir"]) / "outcome.json", json.dumps(outcome))


class Sweep(Callback):
    """Hydra tells only callbacks where a sweep's folder is."""

    folder: Path | None = None
    choices: dict[str, int] = {}
    trials: int | None = None  # Optuna's, which samples where the plain sweeper takes every choice.
    until_its_end = ExitStack()

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        Sweep.folder = Path(config.hydra.sweep.dir)
        Sweep.trials = config.hydra.sweeper.get("n_trials")
        try:
            with read_write(config.hydra):
                _cover_tasks(config)
                Sweep.choices = _choices(config)
                if Sweep.trials:
                    _prepare_search(config, Sweep.choices)
                if config.hydra.launcher._target_.endswith(".JoblibLauncher"):
                    self._run_side_by_side(config)
        except UdaError as error:  # Hydra would make a mere warning of it.
            print_error(error)
            sys.exit(1)

    @classmethod
    def size(cls) -> int:
        return cls.trials or math.prod(cls.choices.values())

    def _run_side_by_side(self, config: DictConfig) -> None:
        swept = [key for key, count in self.choices.items() if count > 1]
        at_once = min(self.size(), config.hydra.sweeper.get("n_jobs") or self.size())  # Optuna's.
        asked = config.hydra.launcher.n_jobs
        config.hydra.launcher.n_jobs = 1  # Settings that allow no plan get their error from a job.
        with suppress(OmegaConfBaseException):
            plan = make_plan(config, asked, at_once, swept)
            config.hydra.launcher.n_jobs = plan.workers
        if (workers := config.hydra.launcher.n_jobs) > 1:
            log.info(f"Running {workers} jobs at a time; hydra.launcher.n_jobs=N sets that.")
            self.until_its_end.enter_context(leading(plan))

    @classmethod
    def summarise(cls) -> int:
        """Print how the jobs ended, and return the number that did not finish."""
        folder, cls.folder = cls.folder, None
        files = folder.glob("*/outcome.json") if folder and rank() == 0 else []
        outcomes = [
            json.loads(f.read_bytes()) for f in sorted(files, key=lambda f: f.parent.name.zfill(9))
        ]
        if not (folder and outcomes):
            return 0
        counts = Counter(outcome["status"] for outcome in outcomes)
        total = max(cls.size(), len(outcomes))
        counts += Counter({"not started": total - len(outcomes)})
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        print(f"\nSweep of {total} job{'s' if total > 1 else ''}: {tally}.")
        shared = set.intersection(*(set(outcome["overrides"]) for outcome in outcomes))
        shared = {one for one in shared if cls.choices.get(one.partition("=")[0], 1) == 1}
        unfinished = [o for o in outcomes if o["status"] not in ("finished", "skipped")]
        for outcome in unfinished:
            job = " ".join(one.lstrip("+") for one in outcome["overrides"] if one not in shared)
            print("  " + ": ".join(filter(None, (outcome["status"], job, outcome["detail"]))))
        _say_how_to_sync(folder.parents[1])
        if cls.trials and (best := folder / "optimization_results.yaml").exists():
            found = OmegaConf.load(best)
            chosen = " ".join(f"{k.lstrip('+')}={v}" for k, v in found.best_params.items())
            print(f"The best objective is {found.best_value:.4f}, at {chosen}")
            return 0  # A search is meant to try settings that fail.
        return len(unfinished)


def _say_how_to_sync(runs_root: Path) -> None:
    if offline := {path.parent for path in runs_root.glob(OFFLINE_RUNS)}:
        print(
            f"W&B runs that were logged offline: {len(offline):,}. To upload them all, or with "
            f"--dry-run to list them:\n  wandb sync {shlex.quote(str(runs_root))}/{OFFLINE_RUNS}"
        )


def _cover_tasks(config: DictConfig) -> None:
    """Sweep the tasks of a dataset that has no default one, unless the command names some."""
    dataset = config.dataset
    given: Any = OmegaConf.to_container(config.hydra.overrides.task)
    keys = {override.partition("=")[0].lstrip("+") for override in given}
    if config.task is not None or "task" in keys:
        return
    tasks = dataset.tasks
    if dataset._target_ == DOMAINS and tasks == "null":
        from uda.data.benchmarks.domains import tasks_of

        tasks = tasks_of(dataset.root, dataset.get("domains"))
    if tasks and tasks != "null":
        names = tasks.split(",") if isinstance(tasks, str) else tasks
        config.hydra.overrides.task.insert(0, f"task={','.join(map(literal, names))}")


def _prepare_search(config: DictConfig, choices: dict[str, int]) -> None:
    """Optuna's defaults are to minimise, and to draw new trials each time, which never resumes."""
    require_label_free(config.get("objective"), "objective")
    if swept := [
        key for key in ("task", "seed", "dataset", "objective") if choices.get(key, 1) > 1
    ]:
        raise UdaError(
            f"A search would pick the best {swept[0]} as if it were a setting. Give one, "
            "and run the command for each."
        )
    sweeper = config.hydra.sweeper
    sweeper.direction = "maximize"
    if "seed" in sweeper.get("sampler", ()) and sweeper.sampler.seed is None:
        sweeper.sampler.seed = 0


def _choices(config: DictConfig) -> dict[str, int]:
    own = (f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items())
    given: Any = OmegaConf.to_container(config.hydra.overrides.task)
    parsed = OverridesParser.create().parse_overrides([*own, *given])
    return {override.key_or_group: _count(override) for override in parsed}


def _count(override: Any) -> int:
    """An interval has more values than one, and only a search takes it."""
    if override.is_interval_sweep():
        return 2
    is_swept = override.is_choice_sweep() or override.is_range_sweep()
    return len(list(override.sweep_iterator())) if is_swept else 1
