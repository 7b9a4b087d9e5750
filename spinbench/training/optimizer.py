"""The optimiser and its cosine schedule."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from spinbench.contracts.settings import TrainingSettings

_SQUARES_MOMENTUM, _EPSILON = 0.999, 1e-8


def rate_factor(settings: TrainingSettings, number: int, total_steps: int) -> float:
    """The rates of step `number`, counted from 0, as a share of their peaks."""
    warmup_steps = int(settings.warmup * total_steps)
    if number < warmup_steps:
        return (number + 1) / warmup_steps
    floor = min(1.0, settings.final_lr / settings.lr)
    angle = math.pi * (number - warmup_steps) / (total_steps - warmup_steps)
    return floor + (1 - floor) * (1 + math.cos(angle)) / 2


class ScheduledOptimizer:
    """SGD, Adam or AdamW, whose rates rise through any warm-up and then fall as a cosine.

    The parameters in `scales` have their own peak rate, and no weight decay.
    """

    def __init__(
        self,
        module: nn.Module,
        settings: TrainingSettings,
        total_steps: int,
        scales: Iterable[Tensor] = (),
        scale_lr: float | None = None,
        rate_share: float = 1.0,
    ) -> None:
        scale_ids = {id(parameter) for parameter in scales}
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {
                "params": [p for p in trained if id(p) not in scale_ids],
                "peak_lr": settings.lr * rate_share,
                "weight_decay": settings.weight_decay,
            },
            {
                "params": [p for p in trained if id(p) in scale_ids],
                "peak_lr": (scale_lr or settings.lr) * rate_share,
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
            self._optimizer = adam(
                groups, betas=(settings.momentum, _SQUARES_MOMENTUM), fused=fused
            )
        self._settings = settings
        self._start_momentum()
        self._total_steps = total_steps

    def rate_factor(self, number: int) -> float:
        return rate_factor(self._settings, number, self._total_steps)

    def step(self, number: int) -> None:
        """Apply and clear the gradients, at the rates for step `number`."""
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.rate_factor(number)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def traceable_step(self, loss: Tensor, rate_factor: Tensor) -> None:
        """The backward pass and `step`, in plain operations on the state that `step` has made."""
        pairs = [
            (group, each) for group in self._optimizer.param_groups for each in group["params"]
        ]
        gradients = torch.autograd.grad(loss, [each for _, each in pairs], allow_unused=True)
        with torch.no_grad():
            for (group, parameter), gradient in zip(pairs, gradients, strict=True):
                if gradient is None:
                    continue
                decay = parameter * group["weight_decay"] if group["weight_decay"] else 0
                if self._settings.optimizer == "adamw":
                    direction = self._direction(parameter, gradient) + decay
                else:
                    direction = self._direction(parameter, gradient + decay)
                parameter.sub_(direction * (rate_factor * group["peak_lr"]))

    def _direction(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        state: dict[str, Tensor] = self._optimizer.state[parameter]
        momentum = self._settings.momentum
        if self._settings.optimizer == "sgd":
            buffer = state["momentum_buffer"] if momentum else None
            return gradient if buffer is None else buffer.copy_(buffer * momentum + gradient)
        count = state["step"].add_(1)
        mean = state["exp_avg"].lerp_(gradient, 1 - momentum)
        squares = state["exp_avg_sq"].lerp_(gradient.square(), 1 - _SQUARES_MOMENTUM)
        # By expm1, as 1 - 0.999ⁿ loses half its digits in single precision.
        corrected = squares / -torch.expm1(count * math.log(_SQUARES_MOMENTUM))
        return mean / (1 - momentum**count) / (corrected.sqrt() + _EPSILON)

    def _start_momentum(self) -> None:
        """Fused SGD fails if only some weights have one, as when a model skips a layer."""
        if self._settings.optimizer == "sgd" and self._settings.momentum:
            for group in self._optimizer.param_groups:
                for each in group["params"]:
                    self._optimizer.state[each].setdefault(
                        "momentum_buffer", torch.zeros_like(each)
                    )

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
        self._start_momentum()
