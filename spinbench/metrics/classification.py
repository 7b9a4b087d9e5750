"""Classification metrics. `logits` are `(draws, rows, classes)`; all sums are in float64."""

import math

import torch
from torch import Tensor

from spinbench.settings import Averaging

BINS = 15
_TEMPERATURE_RANGE = (0.05, 20.0)


def log_predictive(logits: Tensor, average: Averaging, temperature: float = 1.0) -> Tensor:
    """Log probabilities `(rows, classes)`, from averaged logits or averaged probabilities."""
    scaled = logits.double() / temperature
    if average == "logits":
        return scaled.mean(0).log_softmax(-1)
    return scaled.log_softmax(-1).logsumexp(0) - math.log(len(logits))


def nll(log_probs: Tensor, labels: Tensor) -> float:
    return -log_probs.gather(1, labels[:, None]).mean().item()


def accuracy(log_probs: Tensor, labels: Tensor) -> float:
    return (log_probs.argmax(1) == labels).double().mean().item()


def brier(log_probs: Tensor, labels: Tensor) -> float:
    """The squared distance from the one-hot label, summed over classes: from 0 to 2."""
    truth = torch.nn.functional.one_hot(labels, log_probs.shape[1])
    return (log_probs.exp() - truth).square().sum(1).mean().item()


def ece(log_probs: Tensor, labels: Tensor, bins: int = BINS) -> float:
    """Top-label calibration error."""
    log_confidence, predicted = log_probs.max(1)
    gaps = calibration_gaps(log_confidence.exp(), predicted == labels, bins)
    return gaps.abs().sum().item() / len(labels)


def calibration_gaps(confidence: Tensor, right: Tensor, bins: int = BINS) -> Tensor:
    """Right answers less summed confidence, by bin."""
    return torch.bincount(bin_of(confidence, bins), right.double() - confidence, bins)


def bin_of(confidence: Tensor, bins: int = BINS) -> Tensor:
    """Equal bins, each of which includes its upper edge."""
    return ((confidence * bins).ceil().long() - 1).clamp(0, bins - 1)


def aurc(log_probs: Tensor, labels: Tensor) -> float:
    """The error rate among the k most confident rows, averaged over k. Ties share their errors."""
    log_confidence, predicted = log_probs.max(1)
    _, group, sizes = (-log_confidence).unique(return_inverse=True, return_counts=True)
    error_rates: Tensor = torch.bincount(group, (predicted != labels).double()) / sizes
    errors = error_rates.repeat_interleave(sizes).cumsum(0)
    return (errors / torch.arange(1, len(labels) + 1)).mean().item()


def fit_temperature(logits: Tensor, labels: Tensor, average: Averaging) -> float:
    """The temperature, between 0.05 and 20, with the least NLL."""
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        return nll(log_predictive(logits, average, math.exp(log_temperature)), labels)

    bounds = [math.log(bound) for bound in _TEMPERATURE_RANGE]
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-5})
    return math.exp(found.x)


def classification_metrics(
    logits: Tensor, labels: Tensor, average: Averaging, temperature: float
) -> dict[str, float]:
    """`average` governs accuracy, NLL and the scaled scores. The rest average probabilities."""
    headline = log_predictive(logits, average)
    mixture = log_predictive(logits, "probabilities")
    scaled = log_predictive(logits, average, temperature)
    return {
        "accuracy": accuracy(headline, labels),
        "nll": nll(headline, labels),
        "ece": ece(mixture, labels),
        "brier": brier(mixture, labels),
        "aurc": aurc(mixture, labels),
        "temperature": temperature,
        "nll_scaled": nll(scaled, labels),
        "ece_scaled": ece(scaled, labels),
    }
