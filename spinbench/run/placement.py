"""Which benchmarks stay on the CPU although a run has an accelerator."""

from collections.abc import Sequence

import numpy as np
import torch

from spinbench.data.catalog import Catalog
from spinbench.run.models import ModelSizes
from spinbench.run.plan import Stage

# In the forward pass of one batch. A compiled CPU step of this size takes about as long as Python
# needs to issue an uncompiled step's kernels. `make gpu` times steps on either side of it.
MOST_OPERATIONS_FOR_THE_CPU = 10_000_000


def kept_on_the_cpu(
    goals: Sequence[Stage], catalog: Catalog, accelerator: torch.device, is_automatic: bool
) -> dict[Stage, str]:
    """The goals to run on the CPU, each with the reason.

    It follows from a benchmark's data, model and dense batch size, so all its rows share a device.
    """
    if accelerator.type == "cpu":
        return {}
    sizes, reasons = ModelSizes(catalog), {}
    for goal in goals:
        train = catalog.get(goal.splits["train"])
        if accelerator.type == "mps" and np.float64 in (train.inputs.dtype, train.targets.dtype):
            reasons[goal] = "its data need float64, which mps lacks"
        elif is_automatic and (operations := sizes.operations(goal)) is not None:
            rows = min(goal.experiment.settings.dense.batch_size, len(train.inputs))
            if rows * operations <= MOST_OPERATIONS_FOR_THE_CPU:
                reasons[goal] = f"its steps are too small to gain from {accelerator}"
    return reasons
