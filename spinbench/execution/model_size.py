"""How much arithmetic a model does on one row, which decides how it shares a machine."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo
from spinbench.data.catalog import Catalog
from spinbench.execution.device import own_randomness
from spinbench.execution.plan import Stage

# An MLP of a million weights. The MLP on MNIST does 0.4 million, and ResNet-20 on CIFAR 81 million.
_MOST_OPERATIONS_OF_A_SMALL_MODEL = 2_000_000
# A larger model is not built to be measured, as it may not fit in memory.
_MOST_WEIGHTS_BUILT = 10**8


def operations_per_row(model: Model, info: DataInfo) -> int | None:
    """Floating-point operations in a forward pass. None for a model that cannot run without data.

    Drawing a weight is work too, so every weight counts even where the pass skips it.
    """
    dtype = torch.int64 if info.as_is == "int64" else torch.float32
    if (weights := weight_count(model, info)) > _MOST_WEIGHTS_BUILT:
        return 2 * weights
    try:
        with own_randomness():
            network = model.build(info).eval().to("meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            network(torch.empty(1, *info.input_shape, dtype=dtype, device="meta"))
    except (Exception, SystemExit):
        # If the model is at fault, its stages will fail in the same way, with a log.
        return None
    weights = sum(parameter.numel() for parameter in network.parameters())
    return max(int(counter.get_total_flops()), 2 * weights)


def weight_count(model: Model, info: DataInfo) -> int:
    """Without allocating them. 0 for a model that cannot be built in that way."""
    try:
        with own_randomness(), torch.device("meta"):
            return sum(parameter.numel() for parameter in model.build(info).parameters())
    except (Exception, SystemExit):
        return 0


def is_small(operations: int | None) -> bool:
    """Whether a model gains more from running beside others than from further threads."""
    return operations is not None and operations <= _MOST_OPERATIONS_OF_A_SMALL_MODEL


class ModelSizes:
    """Tells the stages of small models from the others, measuring each model once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._operations: dict[tuple[str, DataInfo], int | None] = {}

    def is_small(self, stage: Stage) -> bool:
        return is_small(self.operations(stage))

    def operations(self, stage: Stage) -> int | None:
        """For one row. It depends on the stage's model and on the shape of its data alone."""
        experiment = stage.experiment
        info = self._catalog.info(stage.splits["train"], experiment.settings.inputs)
        key = (experiment.model.title, info)
        if key not in self._operations:
            self._operations[key] = operations_per_row(experiment.model.plugin, info)
        return self._operations[key]
