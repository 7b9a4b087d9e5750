"""A rough forecast of a run's time on a CPU, from counting operations."""

import math
from collections.abc import Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from spinbench.data.catalog import Catalog
from spinbench.execution.plan import Stage

# About what ResNet-20 trains at on one core of a server CPU.
_OPERATIONS_PER_THREAD_SECOND = 4e10
_PASSES_PER_TRAINING_STEP = 3
_WARN_ABOVE_HOURS = 12
_SHORT_EPOCHS = 5
_LIMITS = (5000, 2000, 500, 128, 32)


def cpu_warning(stages: Sequence[Stage], catalog: Catalog) -> str | None:
    """What to tell someone who is about to wait for a very long time, if they are."""
    examples = {stage.experiment.benchmark: stage for stage in stages}
    per_row = {name: _operations_per_row(stage, catalog) for name, stage in examples.items()}
    threads = torch.get_num_threads()

    def hours(chosen: Sequence[Stage], epochs: float = math.inf, limit: float = math.inf) -> float:
        operations = sum(
            _passes(stage, catalog, epochs, limit) * per_row[stage.experiment.benchmark]
            for stage in chosen
        )
        return operations / (_OPERATIONS_PER_THREAD_SECOND * threads) / 3600

    whole = hours(stages)
    if whole < _WARN_ABOVE_HOURS:
        return None
    first = stages[0].experiment
    one_seed = [
        s
        for s in stages
        if (s.experiment.benchmark, s.experiment.seed) == (first.benchmark, first.seed)
    ]
    limit = next((n for n in _LIMITS if hours(one_seed, _SHORT_EPOCHS, n) <= 1), _LIMITS[-1])
    duration = f"{whole:.0f} hours" if whole < 48 else f"{whole / 24:,.0f} days"
    still_long = hours(one_seed, _SHORT_EPOCHS, limit) > 1
    return (
        f"This may take about {duration} on this CPU (threads: {threads}). Use a GPU, or stop and "
        f"cut it down{', with smaller images (task.size or inputs.resize) and' * still_long}:\n"
        f"  --only task={first.task.name} --only model={first.model.name} "
        f"--only seed={first.seed} --epochs {_SHORT_EPOCHS} --limit {limit}"
    )


def _passes(stage: Stage, catalog: Catalog, epochs: float, limit: float) -> float:
    """A stage's work, in forward passes of one row."""
    experiment = stage.experiment
    rows = {role: min(limit, len(catalog.get(ref).inputs)) for role, ref in stage.splits.items()}
    training = _PASSES_PER_TRAINING_STEP * min(epochs, stage.epochs) * rows.pop("train")
    draws = experiment.settings.evaluate.samples if experiment.prior else 1
    return training + draws * sum(rows.values()) * (stage.kind == "evaluate")


def _operations_per_row(stage: Stage, catalog: Catalog) -> int:
    info = catalog.info(stage.splits["train"], stage.experiment.settings.inputs)
    try:
        model = stage.experiment.model.plugin.build(info).eval().to("meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            model(torch.empty(1, *info.input_shape, device="meta"))
    except Exception:
        # A model that cannot run without data goes without a forecast.
        return 0
    return int(counter.get_total_flops())
