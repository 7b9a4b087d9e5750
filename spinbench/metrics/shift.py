"""Scores on corrupted test sets. Only sums are kept, so memory does not grow with the rows."""

from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from spinbench.metrics.classification import BINS, RowScores, calibration_gaps, log_predictive
from spinbench.settings import Averaging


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
