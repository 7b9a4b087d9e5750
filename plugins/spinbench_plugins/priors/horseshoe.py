import math
from functools import partial

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import Posterior, Prior, State, Weights, with_slopes

_INITIAL_LOG_SPREAD = math.log(0.1)
_CONSTANT = math.log(math.pi / 2) - 0.5 * math.log(2 * math.pi * math.e)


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
        center, log_spread = state["global_center"], state["global_log_spread"]
        own = _scale_kl(center, log_spread, q.noise(len(center)), self.global_scale)
        noise = q.noise(len(q.mean))
        local = with_slopes(
            partial(_weight_kl, noise, self.local_scale),
            partial(_weight_kl_and_slopes, noise, self.local_scale),
            q.mean,
            q.std,
            state["local_center"],
            state["local_log_spread"],
            q.spread(_log_precision(center, log_spread)),
        )
        return local + q.spread(center + own / state["tensor_sizes"])


def _scale_kl(center: Tensor, log_spread: Tensor, noise: Tensor, scale: float) -> Tensor:
    """KL(q(λ) || half-Cauchy), or that of τ, from one draw."""
    # The log of a standard half-Cauchy variable has the density 1 / (π cosh u).
    u = center - math.log(scale) + log_spread.exp() * noise
    return torch.logaddexp(u, -u) - log_spread + _CONSTANT


def _log_precision(center: Tensor, log_spread: Tensor) -> Tensor:
    """log E[λ⁻²]."""
    return 2 * ((2 * log_spread).exp() - center)


def _weight_kl(noise: Tensor, scale: float, *inputs: Tensor) -> Tensor:
    """A weight's terms and those of its λ."""
    mean, std, center, log_spread, global_log_precision = inputs
    precision = (_log_precision(center, log_spread) + global_log_precision).exp()
    quadratic = 0.5 * (mean.square() + std.square()) * precision
    return quadratic + center - std.log() - 0.5 + _scale_kl(center, log_spread, noise, scale)


def _weight_kl_and_slopes(
    noise: Tensor, scale: float, *inputs: Tensor
) -> tuple[Tensor, list[Tensor]]:
    mean, std, center, log_spread, global_log_precision = inputs
    spread = log_spread.exp()
    by_std = torch.addcmul(global_log_precision, spread, spread, value=2)
    by_mean = by_std.sub_(center, alpha=2).exp_() * mean
    quadratic = (by_mean * mean).addcmul_(by_std.mul_(std), std).mul_(0.5)
    by_std.addcdiv_(std.new_ones(()), std, value=-1)

    twice_u = torch.addcmul(center, spread, noise).sub_(math.log(scale)).mul_(2)
    value = F.softplus(twice_u).sub_(twice_u, alpha=0.5).add_(quadratic).add_(center)
    value.sub_((std * spread).log_()).add_(_CONSTANT - 0.5)
    tanh = twice_u.sigmoid_().mul_(2).sub_(1)
    by_log_spread = (tanh * noise).addcmul_(spread, quadratic, value=4).mul_(spread).sub_(1)
    by_center = tanh.add_(1).sub_(quadratic, alpha=2)
    return value, [by_mean, by_std, by_center, by_log_spread, quadratic]
