"""A sweep's summary. Jobs may run on other machines, so each leaves its outcome in a file."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from uda.commands.console import is_first_rank
from uda.storage.atomic import write_atomically


def record_outcome(status: str, detail: str) -> None:
    if is_first_rank():
        hydra = HydraConfig.get()
        outcome = {"status": status, "detail": detail, "overrides": list(hydra.overrides.task)}
        runtime: Any = OmegaConf.to_container(hydra.runtime)  # Unresolved: a path may hold "${".
        write_atomically(Path(runtime["output_dir"]) / "outcome.json", json.dumps(outcome))


class Sweep(Callback):
    """Hydra tells only callbacks where a sweep's folder is."""

    folder: Path | None = None
    choices: dict[str, int] = {}

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        Sweep.folder = Path(config.hydra.sweep.dir)
        own = (
            f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()
        )
        given: Any = OmegaConf.to_container(config.hydra.overrides.task)
        parsed = OverridesParser.create().parse_overrides([*own, *given])
        Sweep.choices = {override.get_key_element(): _count(override) for override in parsed}

    @classmethod
    def summarise(cls) -> int:
        """Print how the jobs ended, and return the number that did not finish."""
        folder, cls.folder = cls.folder, None
        files = folder.glob("*/outcome.json") if folder and is_first_rank() else []
        outcomes = [
            json.loads(f.read_bytes()) for f in sorted(files, key=lambda f: f.parent.name.zfill(9))
        ]
        if not outcomes:
            return 0
        counts = Counter(outcome["status"] for outcome in outcomes)
        total = max(math.prod(cls.choices.values()), len(outcomes))
        counts += Counter({"not started": total - len(outcomes)})
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        print(f"\nSweep of {total} job{'s' * (total > 1)}: {tally}.")
        shared = set.intersection(*(set(outcome["overrides"]) for outcome in outcomes))
        shared = {one for one in shared if cls.choices.get(one.partition("=")[0], 1) == 1}
        unfinished = [o for o in outcomes if o["status"] not in ("finished", "skipped")]
        for outcome in unfinished:
            job = " ".join(override for override in outcome["overrides"] if override not in shared)
            print("  " + ": ".join(filter(None, (outcome["status"], job, outcome["detail"]))))
        return len(unfinished)


def _count(override: Any) -> int:
    is_swept = override.is_choice_sweep() or override.is_range_sweep()
    return len(list(override.sweep_iterator())) if is_swept else 1
