"""A rough forecast of a run's time on a CPU, from counting operations."""

from collections.abc import Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from spinbench.data.catalog import Catalog
from spinbench.execution.plan import Stage

# About what ResNet-20 trains at on one core of a server CPU.
_OPERATIONS_PER_THREAD_SECOND = 4e10
_PASSES_PER_TRAINING_STEP = 3
_WARN_ABOVE_HOURS = 12


def cpu_warning(stages: Sequence[Stage], catalog: Catalog) -> str | None:
    """What to tell someone who is about to wait for a very long time, if they are."""
    per_row: dict[str, int] = {}
    operations = 0
    for stage in stages:
        experiment = stage.experiment
        if experiment.benchmark not in per_row:
            per_row[experiment.benchmark] = _operations_per_row(stage, catalog)
        rows = {role: len(catalog.get(ref).inputs) for role, ref in stage.splits.items()}
        passes = _PASSES_PER_TRAINING_STEP * stage.epochs * rows.pop("train")
        if stage.kind == "evaluate":
            draws = experiment.settings.evaluate.samples if experiment.prior else 1
            passes += draws * sum(rows.values())
        operations += passes * per_row[experiment.benchmark]

    threads = torch.get_num_threads()
    hours = operations / (_OPERATIONS_PER_THREAD_SECOND * threads) / 3600
    if hours < _WARN_ABOVE_HOURS:
        return None
    first = stages[0].experiment
    duration = f"{hours:.0f} hours" if hours < 48 else f"{hours / 24:,.0f} days"
    return (
        f"This may take about {duration} on this CPU (threads: {threads}). "
        "Use a GPU, or stop and cut it down:\n"
        f"  --only task={first.task.name} --only model={first.model.name} "
        f"--only seed={first.seed} --epochs 5 --limit 2000"
    )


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
