"""What each kind of task means by a network's outputs."""

import math
from abc import ABC, abstractmethod

from torch import Tensor
from torch.nn import functional as F

from spinbench.contracts.task import VOID, DataInfo


class Likelihood(ABC):
    """The distribution of a target, given a TaskNetwork's outputs."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The negative log-likelihood per observation of a batch."""


class Classification(Likelihood):
    """A categorical distribution for each row, from logits."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets)


class Regression(Likelihood):
    """A Gaussian for each row, from a mean and a noise sd."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        mean, std = outputs.unbind(1)
        z = (targets - mean) / std
        return (0.5 * z.square() + std.log()).mean() + math.log(2 * math.pi) / 2


class Segmentation(Likelihood):
    """A categorical distribution for each labelled pixel, from logits."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        total = F.cross_entropy(outputs, targets.long(), ignore_index=VOID, reduction="sum")
        return total / (targets != VOID).sum().clamp(min=1)


_BY_KIND: dict[str, Likelihood] = {
    "classification": Classification(),
    "regression": Regression(),
    "segmentation": Segmentation(),
}


def likelihood_of(info: DataInfo) -> Likelihood:
    return _BY_KIND[info.kind]
