import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, Scale, State, Weights
from spinbench_plugins.priors.densities import (
    normal_log_prob,
)


class Spin(Prior):
    """N(w, sigma²) on a weight that pruning kept, N(0, pruned_std²) on one that it removed.

    Biases get N(0, 1). The pruned weights are the network's zeros. A `pruned_std` of "fan-in"
    is 1 / √(the inputs of one unit of the layer).
    "Empirical Priors for Bayesian Neural Networks via Weight Pruning", OpenReview ZB1UGu55EM.
    """

    version = "1"
    needs = "pruned"

    sigma: PositiveFloat = 0.001
    pruned_std: Scale = 1.0

    def setup(self, weights: Weights) -> State:
        pruned_std = weights.spread(weights.scales(self.pruned_std))
        std = torch.where(weights.values == 0, pruned_std, self.sigma)
        return {
            "mean": weights.values.masked_fill(weights.is_bias, 0.0),
            "std": std.masked_fill(weights.is_bias, 1.0),
        }

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, state["mean"], state["std"])

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(state["mean"], state["std"])

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return state["mean"] + state["std"] * torch.randn_like(like)
