"""RSDA's two schedules, each a function from the step to what is switched on at it."""

from typing import NamedTuple

from uda.functional import ramp


class Phase(NamedTuple):
    """`stage` is 0 before any restart, `step` counts from the latest one, and ends at `length`."""

    stage: int
    step: int
    length: int
    reversal: float
    ramp: float
    entropy: bool
    refresh: bool


def per_epoch(step: int, total: int, steps_per_epoch: int, warmup: float, horizon: float) -> Phase:
    """One run. The first refresh ends the warm-up, and every later epoch begins with another."""
    weight, first = ramp(step, horizon * total), min(round(warmup * total), total - 1)
    refresh = step == first or (step > first and step % steps_per_epoch == 0)
    return Phase(0, step, total, weight, weight, entropy=True, refresh=refresh)


def staged(step: int, total: int, first_phase_steps: int, stages: int, stage_steps: int) -> Phase:
    """The authors': a first phase, then stages that each refresh once and start afresh.

    Their lengths and ramp horizons are stretched alike to fill a run of `total` steps.
    """
    scale = total / (first_phase_steps + stages * stage_steps)
    starts = [round((first_phase_steps + stage * stage_steps) * scale) for stage in range(stages)]
    starts = [max(1, min(start, total - 1)) for start in starts]
    stage = sum(step >= start for start in starts)
    if stage == 0:
        weight = ramp(step, 10_000 * scale)
        return Phase(0, step, starts[0], weight, weight, entropy=False, refresh=False)
    start, end = [*starts, total][stage - 1 : stage + 1]
    step -= start
    reversal, others = ramp(step, 3_000 * scale), ramp(step, 2_000 * scale)
    return Phase(stage, step, end - start, reversal, others, entropy=True, refresh=step == 0)
