"""A rough forecast of a run's work and time, made by counting operations before it has any data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from shlex import quote
from typing import NamedTuple

from spinbench.errors import counted
from spinbench.runner.features import is_augmented
from spinbench.runner.models import is_small
from spinbench.runner.plan import Stage
from spinbench.runner.session import Session

_LONG_HOURS = 3
_PASSES_PER_TRAINING_ROW = 3
_TRIAL_EPOCHS, _TRIAL_LIMITS = 5, (5000, 2000, 500, 128, 32)
# About what ResNet-20 trains at on one core of a server CPU. The GPU's is assumed, not measured.
_OPERATIONS_PER_CORE_SECOND, _OPERATIONS_PER_GPU_SECOND = 4e10, 5e12
# However fast the arithmetic, Python has to issue each operation of a step.
_SECONDS_PER_SMALL_STEP, _SECONDS_PER_LARGE_STEP = 0.004, 0.015


class Hardware(NamedTuple):
    """A number of GPUs, or of CPU cores."""

    is_gpu: bool
    units: int


@dataclass(frozen=True)
class Work:
    """The most that a stage may train. A pruning search or early stopping can make it less."""

    stage: Stage
    rows: int
    operations_per_row: int | None
    epochs: int

    @property
    def steps(self) -> int:
        batch_size: int = getattr(
            self.stage.experiment.settings, self.stage.table or "fit"
        ).batch_size
        return self.epochs * math.ceil(self.rows / batch_size)

    def hours_on(self, hardware: Hardware) -> float:
        """Its share of the run's time, if the run keeps all of the hardware busy."""
        rate = _OPERATIONS_PER_GPU_SECOND if hardware.is_gpu else _OPERATIONS_PER_CORE_SECOND
        passes = _PASSES_PER_TRAINING_ROW * self.epochs * self.rows
        small = is_small(self.operations_per_row)
        least = self.steps * (_SECONDS_PER_SMALL_STEP if small else _SECONDS_PER_LARGE_STEP)
        return max(passes * (self.operations_per_row or 0) / rate, least) / hardware.units / 3600


def long_run_notice(session: Session, hardware: Hardware) -> str | None:
    """What to tell someone who is about to wait for hours. None if they are not."""

    def hours(some: Iterable[Work]) -> float:
        return sum(each.hours_on(hardware) for each in some)

    work = outstanding_work(session)
    if hours(work) < _LONG_HOURS:
        return None
    first = work[0].stage.experiment
    chosen = {"task": first.task.name, "model": first.model.name, "seed": first.seed}
    only = " ".join(f"--only {quote(f'{key}={value}')}" for key, value in chosen.items())
    part = [w for w in work if chosen.items() <= w.stage.experiment.identity().items()]
    trial = [replace(each, epochs=_TRIAL_EPOCHS) for each in part if each.epochs]
    quick = (n for n in _TRIAL_LIMITS if hours(replace(w, rows=min(n, w.rows)) for w in trial) <= 1)
    units = counted(hardware.units, "GPU" if hardware.is_gpu else "CPU core")
    return (
        f"This is a long run: up to {len(work):,} stages, {sum(w.epochs for w in work):,} epochs "
        f"and {sum(w.steps for w in work):,} training steps.\n"
        f"As a rough guess, it may take {spell_hours(hours(work))} on {units}.\n"
        "It can be stopped at any time, and the same command resumes it.\n"
        f"To run one part, which the whole suite then reuses ({spell_hours(hours(part))}), add:\n"
        f"  {only}\nFor a short trial, add:\n"
        f"  {only} --epochs {_TRIAL_EPOCHS} --limit {next(quick, _TRIAL_LIMITS[-1])}"
    )


def outstanding_work(session: Session) -> list[Work]:
    """Data that would have to be downloaded are counted by the size that their task states."""
    work = []
    for stage in session.outstanding():
        info, rows = session.catalog.expected(
            stage.splits["train"], stage.experiment.settings.inputs
        )
        operations = None if _trains_on_features(stage) else session.operations(stage, info)
        work.append(Work(stage, rows, operations, stage.epochs))
    return work


def _trains_on_features(stage: Stage) -> bool:
    settings = stage.experiment.settings
    training = getattr(settings, stage.table or "fit")
    return bool(training.freeze) and not is_augmented(settings, training)


def spell_hours(hours: float) -> str:
    if hours < 2:
        return f"{max(2, round(60 * hours))} minutes"
    return f"{hours:.0f} hours" if hours < 48 else f"{hours / 24:,.0f} days"
