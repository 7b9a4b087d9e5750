import math
from collections.abc import Mapping

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from spinbench import Gain, Posterior, Prior, Scale, State, Weights, spread_groups


class RegularizedHorseshoe(Prior):
    """The horseshoe with each scale λτ softly capped: its square is c²λ²τ² / (c² + λ²τ²).

    λ is half-Cauchy for each weight, and τ for each tensor. τ and c = `cap` are in units of
    `scale`. Piironen and Vehtari, 2017.
    """

    version = "1"

    cap: PositiveFloat = 2.0
    scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        return {
            "log_local": nn.Parameter(torch.zeros_like(weights.values)),
            "log_global": nn.Parameter(weights.values.new_zeros(len(weights.tensors))),
            "scale": weights.spread(weights.scales(self.scale, self.gain)),
            **weights.groups(),
        }

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        std = self.weight_scales(state)
        return -0.5 * ((w / std).square() + math.log(math.tau)) - std.log()

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        """The log of a half-Cauchy variable has the density 1 / (π cosh)."""
        logs = {name: state[name] for name in ("log_local", "log_global")}
        return {name: math.log(2 / math.pi) - torch.logaddexp(u, -u) for name, u in logs.items()}

    def weight_scales(self, state: State) -> Tensor:
        uncapped = state["log_local"] + spread_groups(state["log_global"], state)
        return state["scale"] * ((-2 * uncapped).exp() + self.cap**-2).rsqrt()

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self.weight_scales(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        drawn = {
            n: torch.empty_like(state[n]).cauchy_().abs().log() for n in ("log_local", "log_global")
        }
        return self.weight_scales({**state, **drawn}) * torch.randn_like(like)
