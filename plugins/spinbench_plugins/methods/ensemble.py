from collections.abc import Callable, Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from spinbench import FitSettings, FitSetup, Method, Trainer

_ABOUT_A_POSTERIOR = {
    "learn_scale",
    "noise_rows",
    "scale_lr",
    "kl",
    "kl_weight",
    "kl_warmup",
    "start",
    "init_std",
    "batch_norm",
}
PLAIN_TRAINING_KEYS = frozenset(FitSettings.model_fields) - _ABOUT_A_POSTERIOR


class Ensemble(Method):
    """Networks trained as the dense one is, each from its own start and in its own batch order.

    Lakshminarayanan, Pritzel and Blundell, 2017.
    """

    version = "1"
    takes_prior = False
    runs_on_features = True
    trains_like_dense = True
    reads = PLAIN_TRAINING_KEYS

    members: Annotated[int, Field(gt=0, le=1000)] = 5

    def build(self, setup: FitSetup) -> nn.Module:
        return _Members(setup.network("fresh") for _ in range(self.members))

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        for member in module.children():
            trainer.train(member)

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        yield from module if isinstance(module, _Members) else [module]


class _Members(nn.ModuleList):
    """An ensemble. A call stacks its members' outputs on a new first axis."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self])
