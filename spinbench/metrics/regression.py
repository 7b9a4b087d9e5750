"""Regression metrics of a Gaussian mixture. `outputs` are `(draws, rows, 2)`: means and sds."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, MixtureSameFamily, Normal

from spinbench.metrics.draws import Block


def mixture(outputs: Tensor) -> Distribution:
    """For each row, the equal mixture of the draws' Gaussians."""
    means, stds = outputs.double().transpose(0, 1).unbind(-1)
    # Unchecked, so that a diverged network gets an NLL that is not finite, and no exception.
    equal = Categorical(logits=torch.zeros_like(means), validate_args=False)
    return MixtureSameFamily(equal, Normal(means, stds, validate_args=False), validate_args=False)


def regression_metrics(blocks: Iterable[Block]) -> dict[str, float]:
    """`coverage95` is the share of targets between the 2.5 % and 97.5 % quantiles."""
    by_row = torch.cat([_row_scores(outputs, targets) for outputs, targets in blocks])
    squared_error, nll, crps, covered = by_row.mean(0).tolist()
    return {"rmse": math.sqrt(squared_error), "nll": nll, "crps": crps, "coverage95": covered}


def _row_scores(outputs: Tensor, targets: Tensor) -> Tensor:
    predictive, targets = mixture(outputs), targets.double()
    scores = [
        (predictive.mean - targets).square(),
        -predictive.log_prob(targets),
        _crps(outputs, targets),
        ((predictive.cdf(targets) - 0.5).abs() <= 0.475).double(),
    ]
    return torch.stack(scores, 1)


def _crps(outputs: Tensor, targets: Tensor) -> Tensor:
    """E|X - y| - E|X - X'| / 2, in closed form for each pair of components."""
    means, stds = outputs.double().unbind(-1)
    to_target = _expected_magnitude(means - targets, stds).mean(0)
    within = sum(
        _expected_magnitude(means - mean, torch.hypot(stds, std)).mean(0)
        for mean, std in zip(means, stds, strict=True)
    )
    return to_target - within / (2 * len(outputs))


def _expected_magnitude(mean: Tensor, std: Tensor) -> Tensor:
    z = mean / (std * math.sqrt(2))
    return std * math.sqrt(2 / math.pi) * torch.exp(-z.square()) + mean * z.erf()
