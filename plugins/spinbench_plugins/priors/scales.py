"""A prior's scale: one number for every weight, or one that follows each layer's fan-in."""

import math
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from spinbench import Posterior, Weights

Scale = PositiveFloat | Literal["fan-in"]
Gain = Annotated[PositiveFloat, Field(exclude_if=lambda gain: gain == 1)]


def check_gain(scale: Scale, gain: float, option: str) -> None:
    if gain != 1 and scale != "fan-in":
        raise ValueError(f'gain multiplies a fan-in scale. Add {option} = "fan-in", or remove it.')


def scale_by_tensor(weights: Weights, scale: Scale, gain: float) -> list[float]:
    """Under "fan-in" it is gain / √(a unit's inputs), and biases keep a scale of 1."""
    if scale != "fan-in":
        return [scale for _ in weights]
    return [1.0 if tensor.is_bias else gain / math.sqrt(tensor.fan_in) for tensor in weights]


def scale_by_weight(weights: Weights, scale: Scale, gain: float) -> Tensor:
    return weights.spread(scale_by_tensor(weights, scale, gain))


def divided(q: Posterior, scale: Tensor) -> Posterior:
    """The posterior of w / scale. Dividing a prior and a posterior alike leaves their KL alone."""
    return replace(q, mean=q.mean / scale, std=q.std / scale)


def normal_log_prob(w: Tensor, mean: Tensor | float, std: Tensor | float) -> Tensor:
    log_std = std.log() if isinstance(std, Tensor) else math.log(std)
    return -0.5 * ((w - mean) / std).square() - (log_std + math.log(math.tau) / 2)


def log_half_cauchy_log_prob(u: Tensor) -> Tensor:
    """The log of a standard half-Cauchy variable has the density 1 / (π cosh u)."""
    return math.log(2 / math.pi) - torch.logaddexp(u, -u)


def draw_half_cauchy(like: Tensor) -> Tensor:
    return torch.empty_like(like).cauchy_().abs()
