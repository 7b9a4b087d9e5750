from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from spinbench import Pruner, PruneStep


class Random(Pruner):
    """Removes weights at random, as many from each layer as `magnitude` does."""

    version = "1"
    follows_pruner = "magnitude"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        masks: dict[str, Tensor] = {}
        for name, model in cast(Mapping[str, Tensor], step.reference).items():
            layer = replace(step, sparsity=int((~model).sum()) / model.numel())
            masks |= layer.keep_highest({name: torch.rand(model.shape).to(model.device)})
        return masks
