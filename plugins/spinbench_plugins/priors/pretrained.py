import torch
from torch import Tensor

from spinbench import Posterior, Prior, Scale, State, Weights
from spinbench_plugins.priors.densities import normal_log_prob


class Pretrained(Prior):
    """N(the weight that the model came with, std²), and N(0, head_std²) in a new head.

    "fan-in" is 1 / √(the inputs of one unit), for a layer's biases as for its weights.
    Chelba and Acero, 2006; Harvey, Petrov and Hughes, 2024.
    """

    version = "1"
    needs = "pretrained"

    std: Scale = "fan-in"
    head_std: Scale = 0.1

    def setup(self, weights: Weights) -> State:
        layers = [tensor.name.rpartition(".")[0] for tensor in weights]
        by_layer: dict[str, float] = {}
        widths = zip(weights.scales(self.std), weights.scales(self.head_std), strict=True)
        for layer, tensor, (std, head_std) in zip(layers, weights, widths, strict=True):
            # A layer's weight comes before its bias, which may be zero without being new.
            by_layer.setdefault(layer, std if weights.values[tensor.slice].any() else head_std)
        return {"mean": weights.values, "std": weights.spread(by_layer[each] for each in layers)}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, state["mean"], state["std"])

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(state["mean"], state["std"])

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return state["mean"] + state["std"] * torch.randn_like(like)
