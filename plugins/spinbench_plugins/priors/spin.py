from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, State, Weights
from spinbench_plugins.priors.gaussian import normal_log_prob


class Spin(Prior):
    """N(w, sigma²) on a weight that pruning kept, N(0, pruned_std²) on one that it removed.

    Biases get N(0, 1). The pruned weights are the network's zeros. A `pruned_std` of "fan-in"
    is 1 / √(the inputs of one unit of the layer).
    "Empirical Priors for Bayesian Neural Networks via Weight Pruning", OpenReview ZB1UGu55EM.
    """

    version = "1"
    needs = "pruned"

    sigma: PositiveFloat = 0.001
    pruned_std: PositiveFloat | Literal["fan-in"] = 1.0

    def setup(self, weights: Weights) -> State:
        std = torch.full_like(weights.values, self.sigma)
        sizes = [shape.numel() for shape in weights.shapes]
        for part, values, shape in zip(
            std.split(sizes), weights.values.split(sizes), weights.shapes, strict=True
        ):
            wide = shape[1:].numel() ** -0.5 if self.pruned_std == "fan-in" else self.pruned_std
            part.masked_fill_(values == 0, wide)
        return {
            "mean": weights.values.masked_fill(weights.is_bias, 0.0),
            "std": std.masked_fill(weights.is_bias, 1.0),
        }

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, state["mean"], state["std"])

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(state["mean"], state["std"])
