"""What each kind of task means by a network's outputs: a loss, a prediction and its metrics."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from torch import Tensor
from torch.distributions import Categorical, Distribution
from torch.nn import functional as F

from spinbench.contracts.settings import Averaging, EvaluateSettings
from spinbench.contracts.task import VOID, DataInfo
from spinbench.metrics.classification import (
    ClassificationScores,
    fit_temperature,
    log_predictive,
    ood_metrics,
    uncertainty_by_row,
    uncertainty_scores,
)
from spinbench.metrics.draws import Block, JointLoss, RowTable, SplitDraws, replayable
from spinbench.metrics.regression import mixture, regression_scores
from spinbench.metrics.segmentation import PooledScores
from spinbench.store.records import Chance


@dataclass(frozen=True)
class Scoring:
    """What a fit is scored from."""

    settings: EvaluateSettings
    validation: SplitDraws
    test: SplitDraws
    ood: Mapping[str, SplitDraws]
    scratch: Path | None = None
    """A folder for what does not fit in memory. By default, the system's."""


class Likelihood(ABC):
    """The distribution of a target, given a TaskNetwork's outputs."""

    has_classes: ClassVar[bool] = True
    per_pixel: ClassVar[bool] = False

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The negative log-likelihood per observation of a batch."""

    @abstractmethod
    def predictive(self, outputs: Tensor, average: Averaging) -> Distribution:
        """The distribution of each target, from outputs of shape `(draws, rows, ...)`."""

    @abstractmethod
    def score(self, scoring: Scoring) -> tuple[dict[str, float], Chance]:
        """The result's columns, and what ignoring the inputs would score on the same test rows."""

    def nll(self, draws: SplitDraws, average: Averaging) -> float:
        """The mean negative log density of a split's targets under the predictive distribution."""
        return self._nll(draws.blocks(), average)

    def _nll(self, blocks: Iterable[Block], average: Averaging) -> float:
        total, rows = 0.0, 0
        for outputs, targets in blocks:
            total -= self.predictive(outputs, average).log_prob(targets).sum().item()
            rows += len(targets)
        return total / rows


class Classification(Likelihood):
    """A categorical distribution for each row, from logits."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets)

    def predictive(self, outputs: Tensor, average: Averaging) -> Distribution:
        return Categorical(logits=log_predictive(outputs, average), validate_args=False)

    def score(self, scoring: Scoring) -> tuple[dict[str, float], Chance]:
        """The columns of OOD sets after the first end in `/<set>`."""
        temperature, validation_nll = self._calibrate(scoring)
        scores = ClassificationScores(scoring.settings.average, temperature)
        inside, labels, joint = RowTable(), Counter[int](), JointLoss()
        for logits, targets in scoring.test.blocks():
            scores.add(logits, targets)
            joint.add(logits.double().log_softmax(-1)[:, range(len(targets)), targets])
            labels.update(targets.tolist())
            if scoring.ood:
                inside.add(uncertainty_scores(logits))
        metrics = scores.metrics() | {"nll_joint": joint.mean()}
        for index, (name, draws) in enumerate(scoring.ood.items()):
            detection = ood_metrics(inside.columns(), uncertainty_by_row(draws.blocks()))
            suffix = f"/{name}" if index else ""
            metrics |= {key + suffix: value for key, value in detection.items()}
        metrics["validation_nll"] = validation_nll
        return metrics, Chance.of_counts(sorted(labels.values()))

    def _calibrate(self, scoring: Scoring) -> tuple[float, float]:
        """The temperature and the validation NLL, from one pass of the network."""
        average, temperature = scoring.settings.average, scoring.settings.temperature
        if temperature != "fit":
            return temperature, self.nll(scoring.validation, average)
        blocks = scoring.validation.blocks()
        if average == "logits":
            blocks = ((logits.double().mean(0, keepdim=True), y) for logits, y in blocks)
        with replayable(blocks, scoring.scratch) as replay:
            return fit_temperature(replay, average), self._nll(replay(), average)


class Regression(Likelihood):
    """A Gaussian for each row, from a mean and a noise sd."""

    has_classes = False

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean, std = outputs.unbind(1)
        z = (targets - mean) / std
        return (0.5 * z.square() + std.log()).mean() + math.log(2 * math.pi) / 2

    def predictive(self, outputs: Tensor, average: Averaging) -> Distribution:
        return mixture(outputs)

    def score(self, scoring: Scoring) -> tuple[dict[str, float], Chance]:
        metrics, spread = regression_scores(scoring.test.blocks())
        metrics["validation_nll"] = self.nll(scoring.validation, scoring.settings.average)
        return metrics, Chance(rmse=spread)


class Segmentation(Likelihood):
    """A categorical distribution for each labelled pixel, from logits.

    One image's draws may not fit in memory, so it is scored one draw at a time.
    """

    per_pixel = True

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Summed apart, since on CUDA the loss's own sum adds up in no fixed order.
        losses = F.cross_entropy(outputs, targets.long(), ignore_index=VOID, reduction="none")
        return losses.sum() / (targets != VOID).sum().clamp(min=1)

    def predictive(self, outputs: Tensor, average: Averaging) -> Distribution:
        return Classification().predictive(outputs.movedim(2, -1), average)

    def score(self, scoring: Scoring) -> tuple[dict[str, float], Chance]:
        scores = self._pooled(scoring.test, scoring.settings.average)
        metrics = scores.metrics()
        metrics["validation_nll"] = self.nll(scoring.validation, scoring.settings.average)
        return metrics, Chance.of_counts(scores.pixels_by_class().tolist())

    def nll(self, draws: SplitDraws, average: Averaging) -> float:
        return self._pooled(draws, average).metrics()["nll"]

    def _pooled(self, draws: SplitDraws, average: Averaging) -> PooledScores:
        scores = PooledScores(average)
        for logits, targets in draws.batches():
            scores.add(logits, targets)
        return scores


_BY_KIND: dict[str, Likelihood] = {
    "classification": Classification(),
    "regression": Regression(),
    "segmentation": Segmentation(),
}


def likelihood_of(info: DataInfo) -> Likelihood:
    return _BY_KIND[info.kind]
