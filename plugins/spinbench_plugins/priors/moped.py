import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, State, Weights
from spinbench_plugins.priors.densities import (
    normal_log_prob,
)

_SMALLEST_START_STD = 1e-6


class Moped(Prior):
    """N(the dense network's weight, std²).

    With `delta`, the posterior starts at that weight with sd `delta` |w|, whatever the protocol.
    Krishnan, Subedar and Tickoo, 2020.
    """

    version = "1"
    needs = "dense"

    std: PositiveFloat = 1.0
    delta: PositiveFloat | None = None

    def setup(self, weights: Weights) -> State:
        return {"mean": weights.values}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, state["mean"], self.std)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(state["mean"], self.std)

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return state["mean"] + self.std * torch.randn_like(like)

    def start(self, state: State) -> tuple[Tensor, Tensor] | None:
        if self.delta is None:
            return None
        return state["mean"], (self.delta * state["mean"].abs()).clamp(min=_SMALLEST_START_STD)
