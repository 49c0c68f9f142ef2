"""One job of `uda train`, in whichever process Hydra's launcher has put it."""

import signal
import sys
import traceback
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from uda.commands.console import configure_console, print_error
from uda.commands.processes.cluster import end_job_together, requeueing, stop_on_signals
from uda.commands.processes.parallel import Worker
from uda.commands.processes.sweep import record_outcome
from uda.commands.processes.tuning import import_for_good, tune_process
from uda.errors import Stopped, UdaError
from uda.ranks import rank
from uda.reports.summary import traded_lines, verdict_lines
from uda.runs.config.compose import resolved
from uda.signals import TIME_UP

if TYPE_CHECKING:
    from uda.data import Task
    from uda.runs.config.settings import Settings
    from uda.runs.run import Run


def run_job(config: DictConfig) -> float | None:
    """Returns the `objective`. In a sweep a failure is recorded, and the next job goes ahead."""
    configure_console()
    if HydraConfig.get().launcher._target_.startswith("hydra_plugins.hydra_submitit"):
        with requeueing(signal.getsignal(signal.SIGUSR2)):
            return _run_job(config, has_next_job=False)
    if not (worker := Worker.here()):
        return _run_job(config)
    with worker.on_a_job():
        if not worker.plan.stop_file.exists():
            return _run_job(config)
    return None


def _run_job(config: DictConfig, has_next_job: bool = True) -> float | None:
    """Where the process `has_next_job`, the ranks start that together."""
    in_sweep, run = HydraConfig.get().mode == RunMode.MULTIRUN, None
    if in_sweep:
        record_outcome("stopped", "The same command resumes it.")
    try:
        run = _train(resolved(config))
    except Stopped as stop:
        if not (in_sweep and stop.signal_number == TIME_UP):  # The limit is each job's own.
            raise
    except Exception as error:
        print_error(error) if isinstance(error, UdaError) else traceback.print_exc()
        if not in_sweep:
            sys.exit(1)
        record_outcome("failed", (str(error) or type(error).__name__).splitlines()[0])
    if run and rank() == 0:
        # One write, so that jobs side by side do not mix their lines.
        sys.stdout.write(describe(run, config.get("estimate") or config.get("report")) + "\n")
    if run and in_sweep:
        record_outcome("skipped" if run.skipped else "finished", str(run.folder))
    if in_sweep and has_next_job:
        end_job_together(HydraConfig.get().job.num, has_failed=not run)
    return run.result.get(config.get("objective", "")) if run and rank() == 0 else None


def describe(run: "Run", with_verdict: bool) -> str:
    result = run.result
    with_verdict = with_verdict or result.get("fell_back", False) or "traded" in result
    subject = f"{result['title']}, {result['dataset']} {result['task']}, seed {result['seed']}"
    lines = [f"{subject}: {'finished earlier' if run.skipped else 'finished'}"]
    plain = result["source_only"] or {}
    if result["target_accuracy"] is not None:
        overall, mean = result["target_accuracy"], result["target_mean_class_accuracy"]
        lines.append(f"  target accuracy: {overall:.1%} overall, {mean:.1%} per-class mean")
        lines[-1] += f"; source only {plain['target_accuracy']:.1%}" if plain else ""
    if result.get("h_score") is not None:
        lines.append(f"  H-score: {result['h_score']:.1%}")
    if result["source_validation_accuracy"] is not None:
        lines.append(f"  held-out source accuracy: {result['source_validation_accuracy']:.1%}")
    if plain:
        changed = f"{plain['predictions_changed']:,} of {plain['predictions']:,}"
        lines.append(f"  {changed} predictions changed from source only's")
    if result["steps"]:
        step = f"step {result['selected_step']} of {result['steps']}"
        lines.append(f"  model: {step}, selection={result['selection']}")
    lines += [f"  {line}" for line in traded_lines(result)]
    lines.append(f"  files: {run.folder}")
    return "\n".join(lines + (["", *verdict_lines(result, run.folder)] if with_verdict else []))


def _train(config: dict[str, Any]) -> "Run":
    from uda.runs.config.settle import settle
    from uda.runs.devices import place

    stop_on_signals()
    settings = settle(config)
    if settings.trainer.devices != 1 and (placement := place(settings.trainer)).needs_processes:
        return import_for_good("uda.commands.processes.ranks").train_on_ranks(
            config, placement.processes
        )
    return import_for_good("uda.api").run(settings, before_work=_prepare_the_process)


def _prepare_the_process(settings: "Settings", task: "Task") -> None:
    tune_process()
    if worker := Worker.here():
        worker.make_room(settings, sum(map(len, task.splits.values())))
