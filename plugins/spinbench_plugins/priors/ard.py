from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from spinbench import Gain, Posterior, Prior, Scale, State, Weights, spread_groups
from spinbench_plugins.priors.densities import (
    draw_half_cauchy,
    log_half_cauchy_log_prob,
    normal_log_prob,
)


class Ard(Prior):
    """Automatic relevance determination: N(0, (λ scale)²), with a half-Cauchy λ for each group.

    A group is the weights that read one input unit, or with `per = "layer"` a whole tensor. Each
    bias tensor is a group. MacKay, 1994; Neal, 1996.
    """

    version = "1"

    per: Literal["unit", "layer"] = "unit"
    scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        numbers, count, by_unit = [], 0, self.per == "unit"
        for tensor in weights:
            numbers.append(count + (tensor.input_units() if by_unit else torch.tensor(0)))
            count = int(numbers[-1].max()) + 1
        return {
            "log_relevance": nn.Parameter(weights.values.new_zeros(count)),
            "group": weights.spread(numbers),
            "scale": weights.spread(weights.scales(self.scale, self.gain)),
            **weights.groups(by_unit),
        }

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, 0.0, self.weight_scales(state))

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        return {"log_relevance": log_half_cauchy_log_prob(state["log_relevance"])}

    def weight_scales(self, state: State) -> Tensor:
        return state["scale"] * spread_groups(state["log_relevance"].exp(), state)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self.weight_scales(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        relevance = draw_half_cauchy(state["log_relevance"])
        return state["scale"] * relevance[state["group"]] * torch.randn_like(like)
