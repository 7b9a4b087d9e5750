"""A rough forecast of a run's work and time, made by counting operations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote

from spinbench.contracts.registry import Choice
from spinbench.contracts.settings import SEVERITIES
from spinbench.contracts.task import DataInfo, Task
from spinbench.data.catalog import locate, splits_of
from spinbench.run.models import is_small, operations_per_row
from spinbench.run.plan import Stage
from spinbench.run.session import Session

_LONG_HOURS = 3
_PASSES_PER_TRAINING_ROW = 3
_TRIAL_EPOCHS = 5
_TRIAL_LIMITS = (5000, 2000, 500, 128, 32)
# About what ResNet-20 trains at on one core of a server CPU.
_OPERATIONS_PER_CORE_SECOND = 4e10
# Assumed, as nothing has been measured on a GPU.
_OPERATIONS_PER_GPU_SECOND = 5e12
# However fast the arithmetic, Python has to issue each operation of a step.
_SECONDS_PER_SMALL_STEP, _SECONDS_PER_LARGE_STEP = 0.004, 0.015


@dataclass(frozen=True)
class Hardware:
    """A number of GPUs, or of CPU cores."""

    is_gpu: bool
    count: int

    def __str__(self) -> str:
        unit = "GPU" if self.is_gpu else "CPU core"
        return f"one {unit}" if self.count == 1 else f"{self.count} {unit}s"


@dataclass(frozen=True)
class Work:
    """The most that a stage may do. A pruning search or early stopping can make it less."""

    stage: Stage
    rows: Mapping[str, int]
    """By the role of each split: train, validation, test, ood-0 ..."""
    operations_per_row: int | None
    epochs: int

    @property
    def steps(self) -> int:
        settings = self.stage.experiment.settings
        tables = {"dense": settings.dense, "prune": settings.finetune}
        batch_size = tables.get(self.stage.kind, settings.fit).batch_size
        return self.epochs * math.ceil(self.rows["train"] / batch_size)

    @property
    def scored_rows(self) -> int:
        """The rows that it scores, each counted once for every draw of the weights."""
        if self.stage.kind != "evaluate":
            return 0
        experiment = self.stage.experiment
        draws = experiment.settings.evaluate.samples if experiment.prior else 1
        shifted = len(experiment.settings.shifts) * len(SEVERITIES) * self.rows["test"]
        return draws * (sum(self.rows.values()) - self.rows["train"] + shifted)

    @property
    def operations(self) -> int:
        passes = _PASSES_PER_TRAINING_ROW * self.epochs * self.rows["train"] + self.scored_rows
        return passes * (self.operations_per_row or 0)

    def seconds_on(self, hardware: Hardware) -> float:
        """Its share of the run's time, if the run keeps all of the hardware busy."""
        rate = _OPERATIONS_PER_GPU_SECOND if hardware.is_gpu else _OPERATIONS_PER_CORE_SECOND
        small = is_small(self.operations_per_row)
        least = self.steps * (_SECONDS_PER_SMALL_STEP if small else _SECONDS_PER_LARGE_STEP)
        return max(self.operations / rate, least) / hardware.count

    def shortened(self, epochs: int, limit: int) -> "Work":
        rows = {role: min(limit, count) for role, count in self.rows.items()}
        return replace(self, rows=rows, epochs=epochs if self.epochs else 0)


def long_run_notice(session: Session, hardware: Hardware) -> str | None:
    """What to tell someone who is about to wait for hours. None if they are not."""
    work = outstanding_work(session)
    hours = _hours(work, hardware)
    if hours < _LONG_HOURS:
        return None
    amount = (
        f"This is a long run: up to {len(work):,} stages, {sum(w.epochs for w in work):,} epochs "
        f"and {sum(w.steps for w in work):,} training steps."
    )
    time = f"As a rough guess, it may take {spell_hours(hours)} on {hardware}"
    if not hardware.is_gpu:
        time += f", or {spell_hours(_hours(work, Hardware(True, 1)))} on one GPU"
    return "\n".join([amount, f"{time}.", *_how_to_run_a_part(work, hardware)])


def outstanding_work(session: Session) -> list[Work]:
    """Data that would have to be downloaded are counted by the size that their task states."""
    operations: dict[tuple[str, DataInfo], int | None] = {}
    shapes: dict[tuple[str, str], tuple[DataInfo, dict[str, int]]] = {}
    work = []
    for stage in session.outstanding():
        experiment = stage.experiment
        data = (experiment.benchmark, experiment.task.title)
        if data not in shapes:
            shapes[data] = _shape_and_rows(session, stage)
        info, rows = shapes[data]
        model = (experiment.model.title, info)
        if model not in operations:
            operations[model] = operations_per_row(experiment.model.plugin, info)
        work.append(Work(stage, rows, operations[model], stage.epochs))
    return work


def spell_hours(hours: float) -> str:
    if hours < 2:
        return f"{max(2, round(60 * hours))} minutes"
    return f"{hours:.0f} hours" if hours < 48 else f"{hours / 24:,.0f} days"


def _hours(work: Sequence[Work], hardware: Hardware) -> float:
    return sum(each.seconds_on(hardware) for each in work) / 3600


def _how_to_run_a_part(work: Sequence[Work], hardware: Hardware) -> list[str]:
    first = work[0].stage.experiment
    chosen = {"task": first.task.name, "model": first.model.name, "seed": first.seed}
    part = [w for w in work if chosen.items() <= w.stage.experiment.identity().items()]
    lines = ["It can be stopped at any time, and the same command resumes it."]
    only = " ".join(f"--only {quote(f'{key}={value}')}" for key, value in chosen.items())
    if len(part) < len(work):
        hours = spell_hours(_hours(part, hardware))
        lines += [
            f"To run one part, which the whole suite then reuses ({hours}), add:",
            f"  {only}",
        ]

    for limit in _TRIAL_LIMITS:
        trial = _hours([each.shortened(_TRIAL_EPOCHS, limit) for each in part], hardware)
        if trial <= 1:
            advice = "For a short trial, add:"
            break
    else:
        advice = "For a short trial, use smaller images (task.size or inputs.resize), and add:"
    return [*lines, advice, f"  {only} --epochs {_TRIAL_EPOCHS} --limit {limit}"]


def _shape_and_rows(session: Session, stage: Stage) -> tuple[DataInfo, dict[str, int]]:
    """What the model sees, and the rows of every split of the stage's benchmark."""
    catalog, inputs = session.catalog, stage.experiment.settings.inputs
    train = stage.splits["train"]
    rows: dict[str, int] = {}
    for role, ref in splits_of(stage.experiment, train.limit).items():
        if not any(_is_yet_to_fetch(session, task) for task in (ref.task, ref.ood) if task):
            rows[role] = len(catalog.get(ref).inputs)
        elif expected := catalog.expected(ref, inputs):
            rows[role] = expected[1]
        else:
            # An OOD set whose size cannot be told yet counts as another test set.
            rows[role] = rows["test"]
    if _is_yet_to_fetch(session, train.task) and (expected := catalog.expected(train, inputs)):
        return expected[0], rows
    return catalog.info(train, inputs), rows


def _is_yet_to_fetch(session: Session, task: Choice[Task]) -> bool:
    """Whether to go by a task's stated size. Files at hand are read, as they may be a sample."""
    root = session.settled_request().data
    source = locate(task, Path(root) if root else None, session.suite.path.parent)
    return source.folder is None and task.plugin.expected_size() is not None
