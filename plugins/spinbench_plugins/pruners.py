"""The built-in pruners."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from spinbench import Pruner, PruneStep


class Magnitude(Pruner):
    """Removes the weights of least absolute value, ranked across all layers."""

    version = "1"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        return step.keep_highest({name: weight.abs() for name, weight in step.weights.items()})


class Layerwise(Pruner):
    """Removes the same share of every layer, by least absolute value."""

    version = "1"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        return {name: step.keep_highest({name: w.abs()})[name] for name, w in step.weights.items()}


class Random(Pruner):
    """Removes weights at random, as many from each layer as `magnitude` does."""

    version = "1"
    follows_pruner = "magnitude"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        masks: dict[str, Tensor] = {}
        for name, model in cast(Mapping[str, Tensor], step.reference).items():
            layer = replace(step, sparsity=int((~model).sum()) / model.numel())
            masks |= layer.keep_highest({name: torch.rand(model.shape).to(model.device)})
        return masks


class Fisher(Pruner):
    """Removes the weights of least w² h across all layers, where h is the loss's curvature.

    Optimal Brain Damage (LeCun, Denker and Solla, 1989), with squared batch gradients for h. At a
    minimum their mean is proportional to the diagonal of the empirical Fisher information.
    """

    version = "1"

    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        weights = [weight.requires_grad_() for weight in step.weights.values()]
        scores = [torch.zeros_like(weight) for weight in weights]
        for loss in step.losses():
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            for score, weight, gradient in zip(scores, weights, gradients, strict=True):
                score.add_((weight.detach() * gradient).square())
        return step.keep_highest(dict(zip(step.weights, scores, strict=True)))
