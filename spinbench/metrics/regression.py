"""Regression metrics of a Gaussian mixture. `outputs` are `(draws, rows, 2)`: means and sds."""

import math

import torch
from torch import Tensor


def nll(outputs: Tensor, targets: Tensor) -> float:
    means, stds = outputs.double().unbind(-1)
    log_density = -0.5 * ((targets - means) / stds).square() - (stds * math.sqrt(math.tau)).log()
    return math.log(len(outputs)) - log_density.logsumexp(0).mean().item()


def crps(outputs: Tensor, targets: Tensor) -> float:
    """E|X - y| - E|X - X'| / 2, in closed form for each pair of components."""
    means, stds = outputs.double().unbind(-1)
    to_target = _expected_magnitude(means - targets, stds).mean().item()
    within = sum(
        _expected_magnitude(means - mean, torch.hypot(stds, std)).mean().item()
        for mean, std in zip(means, stds, strict=True)
    )
    return to_target - within / (2 * len(outputs))


def coverage95(outputs: Tensor, targets: Tensor) -> float:
    """The share of targets between the mixture's 2.5 % and 97.5 % quantiles."""
    means, stds = outputs.double().unbind(-1)
    below: Tensor = torch.special.ndtr((targets - means) / stds).mean(0)
    return ((below - 0.5).abs() <= 0.475).double().mean().item()


def regression_metrics(outputs: Tensor, targets: Tensor) -> dict[str, float]:
    errors = outputs[..., 0].double().mean(0) - targets
    return {
        "rmse": errors.square().mean().sqrt().item(),
        "nll": nll(outputs, targets),
        "crps": crps(outputs, targets),
        "coverage95": coverage95(outputs, targets),
    }


def _expected_magnitude(mean: Tensor, std: Tensor) -> Tensor:
    z = mean / (std * math.sqrt(2))
    return std * math.sqrt(2 / math.pi) * torch.exp(-z.square()) + mean * z.erf()
