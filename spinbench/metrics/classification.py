"""Classification metrics. `logits` are `(draws, rows, classes)`; all sums are in float64.

In detecting out-of-distribution (OOD) rows, OOD is the positive class, and has the higher scores.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple, Self

import torch
from torch import Tensor

from spinbench.contracts.settings import Averaging
from spinbench.metrics.draws import Block, RowTable

BINS = 15
_TEMPERATURE_RANGE = (0.05, 20.0)
_LOG_TEMPERATURE_STD = 0.5


def log_predictive(logits: Tensor, average: Averaging, temperature: float = 1.0) -> Tensor:
    """Log probabilities `(rows, classes)`, from averaged logits or averaged probabilities."""
    scaled = logits.double() / temperature
    if average == "logits":
        return scaled.mean(0).log_softmax(-1)
    return scaled.log_softmax(-1).logsumexp(0) - math.log(len(logits))


class RowScores(NamedTuple):
    """All that the metrics need to know of a prediction: four numbers for each row."""

    log_truth: Tensor
    log_confidence: Tensor
    right: Tensor
    squared_error: Tensor

    @classmethod
    def of(cls, log_probs: Tensor, labels: Tensor) -> Self:
        log_confidence, predicted = log_probs.max(1)
        errors = log_probs.exp() - torch.nn.functional.one_hot(labels, log_probs.shape[1])
        log_truth = log_probs.gather(1, labels[:, None])[:, 0]
        return cls(
            log_truth, log_confidence, (predicted == labels).double(), errors.square().sum(1)
        )

    def nll(self) -> float:
        return -self.log_truth.mean().item()

    def accuracy(self) -> float:
        return self.right.mean().item()

    def brier(self) -> float:
        """The squared distance from the one-hot label, summed over classes: from 0 to 2."""
        return self.squared_error.mean().item()

    def ece(self, bins: int = BINS) -> float:
        """Top-label calibration error."""
        gaps = calibration_gaps(self.log_confidence.exp(), self.right, bins)
        return gaps.abs().sum().item() / len(self.right)

    def aurc(self) -> float:
        """The error rate among the k most confident rows, averaged over k. Ties share errors."""
        _, group, sizes = (-self.log_confidence).unique(return_inverse=True, return_counts=True)
        error_rates: Tensor = torch.bincount(group, 1 - self.right) / sizes
        errors = error_rates.repeat_interleave(sizes).cumsum(0)
        return (errors / torch.arange(1, len(errors) + 1)).mean().item()


def calibration_gaps(confidence: Tensor, right: Tensor, bins: int = BINS) -> Tensor:
    """Right answers less summed confidence, by bin."""
    return torch.bincount(bin_of(confidence, bins), right.double() - confidence, bins)


def bin_of(confidence: Tensor, bins: int = BINS) -> Tensor:
    """Equal bins, each of which includes its upper edge."""
    return ((confidence * bins).ceil().long() - 1).clamp(0, bins - 1)


def fit_temperature(blocks: Callable[[], Iterable[Block]], average: Averaging) -> float:
    """The most probable temperature between 0.05 and 20. Each try reads `blocks` anew.

    Its log has a Gaussian prior around 0: a few rows without an error would drive it to the bound.
    """
    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        total, rows = (log_temperature / _LOG_TEMPERATURE_STD) ** 2 / 2, 0
        for logits, labels in blocks():
            log_probs = log_predictive(logits, average, math.exp(log_temperature))
            total -= log_probs.gather(1, labels[:, None]).sum().item()
            rows += len(labels)
        return total / rows

    bounds = [math.log(bound) for bound in _TEMPERATURE_RANGE]
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-5})
    return math.exp(found.x)


class ClassificationScores:
    """The scores of a split, gathered block by block.

    `average` governs accuracy, NLL and the scaled scores. The rest average probabilities.
    """

    def __init__(self, average: Averaging, temperature: float) -> None:
        self._temperature = temperature
        self._ways: list[tuple[Averaging, float]] = [
            (average, 1.0),
            ("probabilities", 1.0),
            (average, temperature),
        ]
        self._tables = {way: RowTable() for way in self._ways}

    def add(self, logits: Tensor, labels: Tensor) -> None:
        for (average, temperature), table in self._tables.items():
            table.add(RowScores.of(log_predictive(logits, average, temperature), labels)._asdict())

    def metrics(self) -> dict[str, float]:
        headline, mixture, scaled = (RowScores(**self._tables[w].columns()) for w in self._ways)
        return {
            "accuracy": headline.accuracy(),
            "nll": headline.nll(),
            "ece": mixture.ece(),
            "brier": mixture.brier(),
            "aurc": mixture.aurc(),
            "temperature": self._temperature,
            "nll_scaled": scaled.nll(),
            "ece_scaled": scaled.ece(),
        }


class _Sums:
    """The running sums of one corrupted test set."""

    def __init__(self) -> None:
        self._rows, self._right, self._log_truth = 0, 0.0, 0.0
        self._gaps = torch.zeros(BINS, dtype=torch.float64)

    def add(self, logits: Tensor, labels: Tensor, average: Averaging) -> None:
        headline = mixture = RowScores.of(log_predictive(logits, average), labels)
        if average != "probabilities":
            mixture = RowScores.of(log_predictive(logits, "probabilities"), labels)
        self._rows += len(labels)
        self._right += headline.right.sum().item()
        self._log_truth += headline.log_truth.sum().item()
        self._gaps += calibration_gaps(mixture.log_confidence.exp(), mixture.right)

    def metrics(self) -> dict[str, float]:
        return {
            "accuracy_shift": self._right / self._rows,
            "nll_shift": -self._log_truth / self._rows,
            "ece_shift": self._gaps.abs().sum().item() / self._rows,
        }


class ShiftScores:
    """Accuracy, NLL and ECE for each shift and severity, defined as on the clean test set."""

    def __init__(self, average: Averaging) -> None:
        self._average = average
        self._sums: dict[str, _Sums] = defaultdict(_Sums)

    def add(self, shift: str, severity: int, logits: Tensor, labels: Tensor) -> None:
        self._sums[f"{shift}@{severity}"].add(logits, labels, self._average)

    def metrics(self) -> dict[str, float]:
        """The means over all the sets, then each set's own, such as `nll_shift/rotate@3`."""
        by_set = {name: sums.metrics() for name, sums in self._sums.items()}
        metrics = next(iter(by_set.values()))
        means = {metric: fmean(own[metric] for own in by_set.values()) for metric in metrics}
        return means | {f"{m}/{name}": own[m] for m in metrics for name, own in by_set.items()}


def uncertainty_scores(logits: Tensor) -> dict[str, Tensor]:
    """Per row: minus the log of the top probability, the entropy, and the mutual information."""
    mixture = log_predictive(logits, "probabilities")
    entropy = _entropy(mixture)
    information = entropy - _entropy(logits.double().log_softmax(-1)).mean(0)
    return {"msp": -mixture.amax(1), "entropy": entropy, "mi": information.clamp(min=0)}


def uncertainty_by_row(blocks: Iterable[Block]) -> dict[str, Tensor]:
    """The `uncertainty_scores` of a whole split."""
    table = RowTable()
    for logits, _ in blocks:
        table.add(uncertainty_scores(logits))
    return table.columns()


def auroc(inside: Tensor, outside: Tensor) -> float:
    from sklearn.metrics import roc_auc_score

    _require_both(inside, outside)
    is_outside = torch.cat([torch.zeros(len(inside)), torch.ones(len(outside))])
    return float(roc_auc_score(is_outside.numpy(), torch.cat([inside, outside]).numpy()))


def fpr95(inside: Tensor, outside: Tensor) -> float:
    """The share of `inside` flagged at the highest threshold that flags 95 % of `outside`."""
    _require_both(inside, outside)
    threshold = outside.sort().values[len(outside) * 5 // 100]
    return (inside >= threshold).double().mean().item()


def ood_metrics(inside: Mapping[str, Tensor], outside: Mapping[str, Tensor]) -> dict[str, float]:
    """How well each of the `uncertainty_scores` tells OOD rows from the others."""
    areas = {f"auroc_{name}": auroc(inside[name], outside[name]) for name in inside}
    return {**areas, "fpr95": fpr95(inside["msp"], outside["msp"])}


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


def _require_both(inside: Tensor, outside: Tensor) -> None:
    if not (len(inside) and len(outside)):
        raise ValueError("OOD detection needs both in-distribution and OOD rows")
