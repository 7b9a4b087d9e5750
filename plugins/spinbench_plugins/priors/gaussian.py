from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from spinbench import Posterior, Prior, State, Weights
from spinbench_plugins.priors.scales import (
    Gain,
    Scale,
    check_gain,
    normal_log_prob,
    scale_by_weight,
)


class Gaussian(Prior):
    """N(0, std²) on every weight. A `std` of "fan-in" is gain / √(a unit's inputs)."""

    version = "1"

    std: Scale = 1.0
    gain: Gain = 1.0

    @model_validator(mode="after")
    def _gain_has_a_use(self) -> Self:
        check_gain(self.std, self.gain, "std")
        return self

    def setup(self, weights: Weights) -> State:
        return (
            {"std": scale_by_weight(weights, self.std, self.gain)} if self.std == "fan-in" else {}
        )

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, 0.0, self._std(state))

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self._std(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return self._std(state) * torch.randn_like(like)

    def centered_std(self) -> float | None:
        return None if self.std == "fan-in" else self.std

    def _std(self, state: State) -> Tensor | float:
        return state["std"] if self.std == "fan-in" else self.std
