from collections.abc import Mapping

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from spinbench import Posterior, State, Weights
from spinbench_plugins.priors.densities import normal_log_prob
from spinbench_plugins.priors.emp_cov import EmpCov

_MEDIAN_SPREAD, _LOG_SPREAD_STD = 0.7, 0.5


class RelevantCov(EmpCov):
    """`emp-cov` halfway to a Gaussian, with a scale for each input, and a learned spread of those.

    An input's log scale is N(0, spread²). So where all inputs matter alike, the spread shrinks, and
    little is paid for the scales. This is spinbench's own prior.
    """

    version = "1"

    alpha: PositiveFloat = 0.5
    epsilon: PositiveFloat = 0.5

    def setup(self, weights: Weights) -> State:
        relevance = weights.values.new_zeros(weights.tensors[0].fan_in)
        own = {"relevance": relevance, "log_spread": relevance.new_zeros(1)}
        return {**super().setup(weights), **{name: nn.Parameter(t) for name, t in own.items()}}

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        return {
            "relevance": normal_log_prob(state["relevance"], 0.0, 1.0),
            "log_spread": normal_log_prob(state["log_spread"], 0.0, _LOG_SPREAD_STD),
        }

    def weight_scales(self, state: State) -> Tensor:
        spread = _MEDIAN_SPREAD * state["log_spread"].exp()
        first = (spread * state["relevance"]).exp().expand(state["first_layer"].shape[1:]).flatten()
        return state["std"] * torch.cat([first, torch.ones_like(state["std"][len(first) :])])

    def joint_log_prob(self, w: Tensor, state: State) -> Tensor:
        return super().joint_log_prob(w, self._scaled(state))

    def kl(self, q: Posterior, state: State) -> Tensor:
        return super().kl(q, self._scaled(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        drawn = {
            "relevance": torch.randn_like(state["relevance"]),
            "log_spread": _LOG_SPREAD_STD * torch.randn_like(state["log_spread"]),
        }
        return super().draw_weights(like, self._scaled({**state, **drawn}))

    def _scaled(self, state: State) -> State:
        return {**state, "std": self.weight_scales(state)}
