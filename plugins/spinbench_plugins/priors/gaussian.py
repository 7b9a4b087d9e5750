import torch
from torch import Tensor

from spinbench import Gain, Posterior, Prior, Scale, State, Weights
from spinbench_plugins.priors.densities import normal_log_prob


class Gaussian(Prior):
    """N(0, std²) on every weight. A `std` of "fan-in" is gain / √(a unit's inputs)."""

    version = "1"

    std: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        return (
            {"std": weights.spread(weights.scales(self.std, self.gain))}
            if self.std == "fan-in"
            else {}
        )

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, 0.0, self._std(state))

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self._std(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return self._std(state) * torch.randn_like(like)

    def centered_std(self) -> float | None:
        return None if self.std == "fan-in" else self.std

    def _std(self, state: State) -> Tensor | float:
        return state["std"] if self.std == "fan-in" else self.std
