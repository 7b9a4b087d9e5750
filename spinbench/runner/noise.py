"""Setting a regression's noise sd from validation rows.

Gradient steps learn the noise slowly, so a short training ends with an sd that is far too wide. A
long one ends with the training error, which is too narrow.
"""

import math

import torch
from torch import nn

from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.settings import TrainingSettings
from spinbench.metrics import regression
from spinbench.metrics.draws import joined
from spinbench.runner.context import RowContext
from spinbench.training.prediction import Predictor

_LOG_FACTOR_RANGE = (-14.0, 7.0)


def takes_noise_from_validation(settings: TrainingSettings, context: RowContext) -> bool:
    is_unknown = context.info.kind == "regression" and context.noise_std is None
    return is_unknown and settings.noise == "validation"


def best_noise(predictor: Predictor, context: RowContext) -> tuple[float, float]:
    """The log of the factor on the noise sd that gives the least validation NLL, and that NLL."""
    from scipy.optimize import minimize_scalar

    (draws,) = predictor.over([context.on_device("validation")])
    outputs, targets = joined(list(draws.blocks()))
    if not outputs.isfinite().all():
        return 0.0, math.nan

    def nll(log_factor: float) -> float:
        scaled = outputs * torch.tensor([1, math.exp(log_factor)])
        return -float(regression.mixture(scaled).log_prob(targets).mean())

    found = minimize_scalar(nll, bounds=_LOG_FACTOR_RANGE, method="bounded")
    # An sd from n rows is itself uncertain. This is the sd of the t distribution that results.
    rows = max(3, len(targets))
    log_factor = found.x + 0.5 * math.log(rows / (rows - 2))
    return log_factor, nll(log_factor)


@torch.no_grad()
def set_noise(module: nn.Module, predictor: Predictor, context: RowContext) -> None:
    """Of every network within `module`, by one factor. `predictor` predicts with `module`."""
    log_factor, _ = best_noise(predictor, context)
    for network in module.modules():
        if isinstance(network, TaskNetwork):
            network.log_noise.add_(log_factor)
