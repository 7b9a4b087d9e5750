import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from spinbench import Posterior, Prior, State, Weights

_INITIAL_LOG_SPREAD = math.log(0.1)


class Horseshoe(Prior):
    """N(0, τ²λ²), with a half-Cauchy λ per weight and a half-Cauchy τ per tensor.

    The posteriors of λ and τ are log-normal: log λ ~ N(center, spread²). The expectation of
    log N(w; 0, τ²λ²) then has a closed form, since E[λ⁻²] = exp(2 spread² - 2 center). Only the
    half-Cauchy cross-entropies are sampled.
    """

    version = "1"

    local_scale: PositiveFloat = 1.0
    global_scale: PositiveFloat = 1.0

    def setup(self, weights: Weights) -> State:
        state = {}
        for name, count, scale in (
            ("local", len(weights.values), self.local_scale),
            ("global", len(weights.shapes), self.global_scale),
        ):
            ones = weights.values.new_ones(count)
            state[f"{name}_center"] = nn.Parameter(ones * math.log(scale))
            state[f"{name}_log_spread"] = nn.Parameter(ones * _INITIAL_LOG_SPREAD)
        tensor_sizes = weights.values.new_tensor([shape.numel() for shape in weights.shapes])
        return {**state, "tensor_sizes": tensor_sizes}

    def kl(self, q: Posterior, state: State) -> Tensor:
        local_offset, local_precision = _terms(state, "local", self.local_scale, sharers=1.0)
        global_offset, global_precision = _terms(
            state, "global", self.global_scale, sharers=state["tensor_sizes"]
        )
        second_moment = q.mean.square() + q.std.square()
        quadratic = 0.5 * second_moment * local_precision * q.spread(global_precision)
        return quadratic + local_offset + q.spread(global_offset) - q.std.log() - 0.5


def _terms(state: State, name: str, scale: float, sharers: Tensor | float) -> tuple[Tensor, Tensor]:
    """For λ or τ: E[log λ] plus one weight's share of KL(q(λ) || half-Cauchy), and E[λ⁻²]."""
    center, log_spread = state[f"{name}_center"], state[f"{name}_log_spread"]
    spread = log_spread.exp()
    # The log of a standard half-Cauchy variable has the density 1 / (π cosh u).
    u = center - math.log(scale) + spread * torch.randn_like(center)
    cross_entropy = math.log(math.pi / 2) + torch.logaddexp(u, -u)
    kl = cross_entropy - log_spread - 0.5 * math.log(2 * math.pi * math.e)
    return center + kl / sharers, torch.exp(2 * (spread.square() - center))
