"""Densities that several priors share."""

import math

import torch
from torch import Tensor


def normal_log_prob(w: Tensor, mean: Tensor | float, std: Tensor | float) -> Tensor:
    log_std = std.log() if isinstance(std, Tensor) else math.log(std)
    return -0.5 * ((w - mean) / std).square() - (log_std + math.log(math.tau) / 2)


def log_half_cauchy_log_prob(u: Tensor) -> Tensor:
    """The log of a standard half-Cauchy variable has the density 1 / (π cosh u)."""
    return math.log(2 / math.pi) - torch.logaddexp(u, -u)


def draw_half_cauchy(like: Tensor) -> Tensor:
    return torch.empty_like(like).cauchy_().abs()
