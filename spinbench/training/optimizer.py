"""The optimiser and its cosine schedule."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from spinbench.settings import TrainingSettings


class ScheduledOptimizer:
    """Rates rise through any warm-up, then fall along a half cosine, those of `scales` alike."""

    def __init__(
        self,
        module: nn.Module,
        settings: TrainingSettings,
        total_steps: int,
        scales: Iterable[Tensor] = (),
        scale_lr: float | None = None,
    ) -> None:
        scale_ids = {id(parameter) for parameter in scales}
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {
                "params": [p for p in trained if id(p) not in scale_ids],
                "peak_lr": settings.lr,
                "weight_decay": settings.weight_decay,
            },
            {
                "params": [p for p in trained if id(p) in scale_ids],
                "peak_lr": scale_lr or settings.lr,
                "weight_decay": 0.0,
            },
        ]
        groups = [group for group in groups if group["params"]]
        # Unfused, Adam counts its steps on the host.
        fused = trained[0].device.type != "mps" or None
        self._optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(groups, momentum=settings.momentum, fused=fused)
        else:
            adam = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
            self._optimizer = adam(groups, betas=(settings.momentum, 0.999), fused=fused)
        self._floor = min(1.0, settings.final_lr / settings.lr)
        self._warmup_steps = int(settings.warmup * total_steps)
        self._decay_steps = total_steps - self._warmup_steps

    def step(self, number: int) -> None:
        """Apply and clear the gradients, at the rates for step `number`, counted from 0."""
        if number < self._warmup_steps:
            factor = (number + 1) / self._warmup_steps
        else:
            angle = math.pi * (number - self._warmup_steps) / self._decay_steps
            factor = self._floor + (1 - self._floor) * (1 + math.cos(angle)) / 2
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self._optimizer.step()
        self._optimizer.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": value
            for index, slots in self._optimizer.state_dict()["state"].items()
            for name, value in slots.items()
            if value is not None
        }

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
