from dataclasses import replace

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from spinbench import FitSetup, Method, Posterior, State, Weights
from spinbench_plugins.methods.variational import (
    Adapted,
    Variational,
    require_at_most,
    require_gaussian_draws,
    start_posterior,
)


class FullCovariance(Variational, Method):
    """Variational inference with one Gaussian over all the weights.

    Its Cholesky factor is diag(sd) (I + A), with A strictly lower triangular and zero at first.
    """

    version = "1"

    max_weights: PositiveInt = 5000

    def check_setup(self, setup: FitSetup) -> None:
        require_gaussian_draws(setup)
        require_at_most(self.max_weights, setup, "their covariance takes the square of that")

    def build(self, setup: FitSetup) -> nn.Module:
        return start_posterior(setup, _Correlated)


class _Correlated(Adapted):
    """A prior that factorises sees only q's marginals, so only the entropy needs correcting."""

    def setup(self, weights: Weights) -> State:
        count = len(weights.values)
        lower = nn.Parameter(weights.values.new_zeros(count, count))
        return {**self.inner.setup(weights), "covariance_lower": lower}

    def kl(self, q: Posterior, state: State) -> Tensor:
        widening = (1 + state["covariance_lower"].tril(-1).square().sum(1)).sqrt()
        return self.inner.kl(replace(q, std=q.std * widening), state) + widening.log()

    def sample(self, q: Posterior, state: State) -> Tensor:
        noise = q.noise(len(q.mean))
        return q.mean + q.std * torch.addmv(noise, state["covariance_lower"].tril(-1), noise)
