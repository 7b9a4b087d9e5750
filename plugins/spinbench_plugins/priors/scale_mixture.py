import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from spinbench import Gain, Prior, Scale, State, Weights
from spinbench_plugins.priors.densities import (
    normal_log_prob,
)


class ScaleMixture(Prior):
    """N(0, wide²) with probability `wide_share`, else N(0, narrow²), both times `scale`.

    Blundell et al., 2015. The weights are independent, so the density is all that it needs.
    """

    version = "1"

    wide: PositiveFloat = 1.0
    narrow: PositiveFloat = 0.05
    wide_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        return {"scale": weights.spread(weights.scales(self.scale, self.gain))}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return torch.logaddexp(
            normal_log_prob(w, 0.0, self.wide * state["scale"]) + math.log(self.wide_share),
            normal_log_prob(w, 0.0, self.narrow * state["scale"]) + math.log1p(-self.wide_share),
        )

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        is_wide = torch.rand_like(like) < self.wide_share
        return (
            torch.where(is_wide, self.wide, self.narrow) * state["scale"] * torch.randn_like(like)
        )
