"""Regression metrics of a Gaussian mixture. `outputs` are `(draws, rows, 2)`: means and sds."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, MixtureSameFamily, Normal

from spinbench.metrics.draws import Block, RowTable


def mixture(outputs: Tensor) -> Distribution:
    """For each row, the equal mixture of the draws' Gaussians."""
    means, stds = outputs.double().transpose(0, 1).unbind(-1)
    # Unchecked, so that a diverged network gets an NLL that is not finite, and no exception.
    equal = Categorical(logits=torch.zeros_like(means), validate_args=False)
    return MixtureSameFamily(equal, Normal(means, stds, validate_args=False), validate_args=False)


def regression_scores(blocks: Iterable[Block]) -> tuple[dict[str, float], float]:
    """The metrics, and the sd of the targets."""
    table = RowTable()
    for outputs, targets in blocks:
        predictive, truth = mixture(outputs), targets.double()
        table.add(
            {
                "target": truth,
                "squared_error": (predictive.mean - truth).square(),
                "nll": -predictive.log_prob(truth),
                "crps": _crps(outputs, truth),
                # Whether it lies between the 2.5 % and 97.5 % quantiles.
                "coverage95": (predictive.cdf(truth) - 0.5).abs() <= 0.475,
            }
        )
    by_row = table.columns()
    spread = by_row.pop("target").std(correction=0).item()
    means = {name: values.mean().item() for name, values in by_row.items()}
    return {"rmse": math.sqrt(means.pop("squared_error")), **means}, spread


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
