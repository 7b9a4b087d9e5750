import math
from collections.abc import Mapping

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from spinbench import Gain, Posterior, Prior, Scale, State, Weights, spread_groups
from spinbench_plugins.priors.densities import (
    draw_half_cauchy,
    log_half_cauchy_log_prob,
    normal_log_prob,
)

_INITIAL_LOG_SPREAD = math.log(0.1)


class Horseshoe(Prior):
    """N(0, τ²λ²), with a half-Cauchy λ per weight and a half-Cauchy τ per tensor.

    The hyperparameters `local_center` and `global_center` are log λ and log τ.

    Its `kl` gives each a Gaussian posterior, N(center, spread²). The expectation of
    log N(w; 0, τ²λ²) then has a closed form, since E[λ⁻²] = exp(2 spread² - 2 center). Only the
    half-Cauchy cross-entropies are sampled.
    """

    version = "1"
    kl_covers_hyperprior = True

    local_scale: PositiveFloat = 1.0
    global_scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        like, by_tensor = weights.values, weights.scales(self.global_scale, self.gain)
        centers = {
            "local": torch.full_like(like, math.log(self.local_scale)),
            "global": like.new_tensor([math.log(scale) for scale in by_tensor]),
        }
        state: dict[str, Tensor] = {}
        for name, center in centers.items():
            state[f"{name}_center"] = nn.Parameter(center)
            state[f"{name}_log_spread"] = nn.Parameter(torch.full_like(center, _INITIAL_LOG_SPREAD))
        state["tensor_sizes"] = like.new_tensor([shape.numel() for shape in weights.shapes])
        if self.global_scale == "fan-in":
            state["global_log_scale"] = centers["global"]
        return {**state, **weights.groups()}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, 0.0, self.weight_scales(state))

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        local = state["local_center"] - math.log(self.local_scale)
        shared = state["global_center"] - self._global_log_scale(state)
        return {
            "local_center": log_half_cauchy_log_prob(local),
            "global_center": log_half_cauchy_log_prob(shared),
        }

    def weight_scales(self, state: State) -> Tensor:
        return (state["local_center"] + spread_groups(state["global_center"], state)).exp()

    def kl(self, q: Posterior, state: State) -> Tensor:
        local, shared = state["local_center"], state["global_center"]
        local_spread, shared_spread = state["local_log_spread"], state["global_log_spread"]
        of_shared = _scale_kl(q, shared - self._global_log_scale(state), shared_spread)
        of_local = _scale_kl(q, local - math.log(self.local_scale), local_spread)
        log_precision = _log_precision(local, local_spread) + q.spread(
            _log_precision(shared, shared_spread)
        )
        quadratic = 0.5 * (q.mean.square() + q.std.square()) * log_precision.exp()
        per_weight = quadratic + local - q.std.log() - 0.5 + of_local
        return per_weight + q.spread(shared + of_shared / state["tensor_sizes"])

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        shared = draw_half_cauchy(state["global_center"]).log()
        shared = spread_groups(shared + self._global_log_scale(state), state).exp()
        return shared * self.local_scale * draw_half_cauchy(like) * torch.randn_like(like)

    def _global_log_scale(self, state: State) -> Tensor | float:
        if self.global_scale == "fan-in":
            return state["global_log_scale"]
        return math.log(self.global_scale)


def _scale_kl(q: Posterior, center: Tensor, log_spread: Tensor) -> Tensor:
    """KL(N(center, spread²) || the log of a standard half-Cauchy), from one draw."""
    entropy = log_spread + 0.5 * math.log(2 * math.pi * math.e)
    drawn = center + log_spread.exp() * q.noise(len(center))
    return -entropy - log_half_cauchy_log_prob(drawn)


def _log_precision(center: Tensor, log_spread: Tensor) -> Tensor:
    """log E[λ⁻²]."""
    return 2 * ((2 * log_spread).exp() - center)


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
        return {name: log_half_cauchy_log_prob(state[name]) for name in ("log_local", "log_global")}

    def weight_scales(self, state: State) -> Tensor:
        uncapped = state["log_local"] + spread_groups(state["log_global"], state)
        return state["scale"] * ((-2 * uncapped).exp() + self.cap**-2).rsqrt()

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self.weight_scales(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        drawn = {name: draw_half_cauchy(state[name]).log() for name in ("log_local", "log_global")}
        return self.weight_scales({**state, **drawn}) * torch.randn_like(like)
