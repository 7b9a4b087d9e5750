from collections.abc import Mapping
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from spinbench import Posterior, Prior, State, Weights
from spinbench_plugins.priors import groups, scales


class Ard(Prior):
    """Automatic relevance determination: N(0, (λ scale)²), with a half-Cauchy λ for each group.

    A group is the weights that read one input unit, or with `per = "layer"` a whole tensor. Each
    bias tensor is a group. MacKay, 1994; Neal, 1996.
    """

    version = "1"

    per: Literal["unit", "layer"] = "unit"
    scale: scales.Scale = 1.0
    gain: scales.Gain = 1.0

    @model_validator(mode="after")
    def _gain_has_a_use(self) -> Self:
        scales.check_gain(self.scale, self.gain, "scale")
        return self

    def setup(self, weights: Weights) -> State:
        numbers, count, by_unit = [], 0, self.per == "unit"
        for tensor in weights:
            numbers.append(count + (tensor.input_units() if by_unit else torch.tensor(0)))
            count = int(numbers[-1].max()) + 1
        return {
            "log_relevance": nn.Parameter(weights.values.new_zeros(count)),
            "group": weights.spread(numbers),
            "scale": scales.scale_by_weight(weights, self.scale, self.gain),
            **groups.layout(weights, by_unit),
        }

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return scales.normal_log_prob(w, 0.0, self.weight_scales(state))

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        return {"log_relevance": scales.log_half_cauchy_log_prob(state["log_relevance"])}

    def weight_scales(self, state: State) -> Tensor:
        return state["scale"] * groups.spread(state["log_relevance"].exp(), state)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self.weight_scales(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        relevance = scales.draw_half_cauchy(state["log_relevance"])
        return state["scale"] * relevance[state["group"]] * torch.randn_like(like)
