from collections.abc import Mapping

from torch import Tensor

from spinbench import Pruner, PruneStep


class Layerwise(Pruner):
    """Removes the same share of every layer, by least absolute value."""

    version = "1"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        return {name: step.keep_highest({name: w.abs()})[name] for name, w in step.weights.items()}
