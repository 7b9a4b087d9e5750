from collections.abc import Mapping

from torch import Tensor

from spinbench import Pruner, PruneStep


class Magnitude(Pruner):
    """Removes the weights of least absolute value, ranked across all layers."""

    version = "1"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        return step.keep_highest({name: weight.abs() for name, weight in step.weights.items()})
