"""Segmentation metrics, pooled over every labelled pixel of a split."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from spinbench.contracts.settings import Averaging
from spinbench.contracts.task import VOID
from spinbench.metrics.classification import calibration_gaps


class PooledScores:
    """The scores of a split, as running sums whose size depends on the classes alone."""

    def __init__(self, average: Averaging) -> None:
        self._average = average
        self._confusion = torch.zeros((), dtype=torch.int64)
        self._gaps = torch.zeros((), dtype=torch.float64)
        self._nll = 0.0

    def add(self, draws: Iterable[Tensor], targets: Tensor) -> None:
        """One batch: logits `(rows, classes, height, width)` from each draw in turn."""
        labelled = targets != VOID
        truth = targets.long().masked_fill(~labelled, 0)[:, None]
        probabilities = pooled = None
        count = 0
        for logits in draws:
            count += 1
            log_probs = logits.log_softmax(1)
            if self._average == "logits":
                pooled = logits if pooled is None else pooled + logits
            else:
                # Summed as logs, since the truth's probability can be too small for a float.
                of_truth = log_probs.gather(1, truth)
                pooled = of_truth if pooled is None else torch.logaddexp(pooled, of_truth)
            drawn = log_probs.exp_()
            probabilities = drawn if probabilities is None else probabilities.add_(drawn)
            # Otherwise they would live through the next forward pass, where memory peaks.
            del logits, log_probs, drawn
        if probabilities is None or pooled is None:
            raise ValueError("the method yielded no draws")

        confidence, likeliest = probabilities.max(1)
        if self._average == "logits":
            predicted, log_truth = (
                pooled.argmax(1),
                (pooled / count).log_softmax(1).gather(1, truth),
            )
        else:
            predicted, log_truth = likeliest, pooled - math.log(count)
        actual, classes = truth[:, 0][labelled], probabilities.shape[1]
        pairs = (actual * classes + predicted[labelled]).bincount(minlength=classes**2)
        self._confusion = self._confusion + pairs.view(classes, classes).cpu()
        self._nll -= log_truth[:, 0][labelled].cpu().double().sum().item()
        right = (likeliest[labelled] == actual).cpu()
        self._gaps = self._gaps + calibration_gaps(
            confidence[labelled].cpu().double() / count, right
        )

    def pixels_by_class(self) -> Tensor:
        return self._confusion.sum(1)

    def metrics(self) -> dict[str, float]:
        """A class that is neither present nor predicted does not count towards `miou`."""
        confusion, pixels = self._confusion.double(), self._confusion.sum().item()
        if not pixels:
            raise ValueError("every pixel of a split is void, so there is nothing to score")
        hits, present = confusion.diagonal(), confusion.sum(1)
        iou = hits / (present + confusion.sum(0) - hits)
        return {
            "pixel_accuracy": hits.sum().item() / pixels,
            "miou": iou.nanmean().item(),
            "fwiou": (present * iou).nansum().item() / pixels,
            "nll": self._nll / pixels,
            "ece": self._gaps.abs().sum().item() / pixels,
        }
