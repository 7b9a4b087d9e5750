from collections.abc import Collection

import torch
from torch import Tensor, nn

from spinbench import FitSettings, FitSetup, Method, Posterior, State, Weights, bayesianize
from spinbench_plugins.methods.variational import Adapted, Variational, start_posterior


class PrunedBnn(Variational, Method):
    """Mean field over the weights that pruning kept. The pruned ones stay zero, and cost no KL."""

    version = "1"

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("pruned",)

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, _Masked, trained="pruned")
        pruned = bayesianize(setup.network("pruned")).mean
        bnn.prior_state.get_buffer("kept").logical_or_(pruned != 0)
        return bnn


class _Masked(Adapted):
    def setup(self, weights: Weights) -> State:
        return {**self.inner.setup(weights), "kept": weights.is_bias}

    def kl(self, q: Posterior, state: State) -> Tensor:
        return torch.where(state["kept"], self.inner.kl(q, state), 0)

    def sample(self, q: Posterior, state: State) -> Tensor:
        return self.inner.sample(q, state) * state["kept"]

    def posterior_mean(self, q: Posterior, state: State) -> Tensor:
        return self.inner.posterior_mean(q, state) * state["kept"]
