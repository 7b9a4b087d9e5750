from collections.abc import Mapping

import torch
from torch import Tensor

from spinbench import Pruner, PruneStep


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
