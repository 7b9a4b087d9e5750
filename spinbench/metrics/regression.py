"""Regression metrics of a Gaussian mixture. `outputs` are `(draws, rows, 2)`: means and sds."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, MixtureSameFamily, Normal

from spinbench.metrics.draws import Block, JointLoss, RowTable

_MOST_DRAWS_ALL_PAIRED, _PARTNERS = 400, 16


def mixture(outputs: Tensor) -> Distribution:
    """For each row, the equal mixture of the draws' Gaussians."""
    means, stds = outputs.double().transpose(0, 1).unbind(-1)
    # Unchecked, so that a diverged network gets an NLL that is not finite, and no exception.
    equal = Categorical(logits=torch.zeros_like(means), validate_args=False)
    return MixtureSameFamily(equal, Normal(means, stds, validate_args=False), validate_args=False)


def regression_scores(blocks: Iterable[Block]) -> tuple[dict[str, float], float]:
    """The metrics, and the sd of the targets."""
    table, joint = RowTable(), JointLoss()
    for outputs, targets in blocks:
        predictive, truth = mixture(outputs), targets.double()
        joint.add(
            Normal(
                outputs[..., 0].double(), outputs[..., 1].double(), validate_args=False
            ).log_prob(truth)
        )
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
    return {
        "rmse": math.sqrt(means.pop("squared_error")),
        **means,
        "nll_joint": joint.mean(),
    }, spread


def _crps(outputs: Tensor, targets: Tensor) -> Tensor:
    """E|X - y| - E|X - X'| / 2, in closed form for each pair of components.

    Among many draws, each is paired only with some others, spaced evenly through the rest.
    """
    means, stds = outputs.double().unbind(-1)
    to_target = _expected_magnitude(means - targets, stds).mean(0)
    variances = stds.square()
    # Half of the sum over all pairs: each component with itself, and then with the later ones.
    within, count = stds.sum(0) / math.sqrt(math.pi), len(outputs)
    if count <= _MOST_DRAWS_ALL_PAIRED:
        for later in range(1, count):
            spread = (variances[later:] + variances[later - 1]).sqrt_()
            within += _expected_magnitude(means[later:] - means[later - 1], spread).sum(0)
    else:
        for partner in range(_PARTNERS):
            shift = round((partner + 0.5) / _PARTNERS * count / 2)
            spread = (variances + variances.roll(shift, 0)).sqrt_()
            pairs = _expected_magnitude(means - means.roll(shift, 0), spread).sum(0)
            within += pairs * (count - 1) / (2 * _PARTNERS)
    return to_target - within / len(outputs) ** 2


def _expected_magnitude(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²)."""
    z = (mean / std).div_(math.sqrt(2))
    bell = z.square().neg_().exp_().mul_(math.sqrt(2 / math.pi))
    return bell.mul_(std).addcmul_(mean, z.erf_())
