import math
from dataclasses import replace
from typing import Any, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSetup, InputError, Method, State, Trainer
from spinbench_plugins.methods.variational import (
    Variational,
    accept_first_release_state,
    objective,
    require_at_most,
    require_gaussian_draws,
    start_posterior,
    untrained,
)

_KL_DRAWS = 10
# At its full rates, the second fit would first throw away the optimum that it starts from.
_SECOND_RATE_SHARE = 0.1


class FullCovariance(Variational, Method):
    """Variational inference with one Gaussian over all the weights.

    With `from_mean_field`, it first fits mean field for `fit.epochs`, and then goes on from there
    for as many again, at lower rates.
    """

    version = "1"

    max_weights: PositiveInt = 5000
    from_mean_field: bool = Field(default=False, exclude_if=lambda chosen: not chosen)

    def check_setup(self, setup: FitSetup) -> None:
        super().check_setup(setup)
        bnn = untrained(setup)
        require_gaussian_draws(bnn)
        require_at_most(self.max_weights, bnn, "their covariance takes the square of that")
        traits = bnn.prior_traits()
        if traits.factorizes:
            return
        if not traits.has_density or traits.written.kl_covers_hyperprior:
            raise InputError(
                "this prior's weights are not independent, and its kl holds only under mean field. "
                "Give it a joint_log_prob, or choose mean-field."
            )
        if setup.settings.kl != "sum":
            raise InputError('dependent weights have no KL for each tensor. Set fit.kl = "sum".')

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, FullCovarianceNetwork)
        if self.from_mean_field:
            # Adam jostles each of A's n²/2 entries by its rate, which costs more than they gain.
            bnn.lower_unit = 1 / math.sqrt(len(bnn.mean))
        return bnn

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        bnn = cast(FullCovarianceNetwork, module)
        bnn.diagonal_only = self.from_mean_field
        super().fit(module, setup, trainer)
        if self.from_mean_field:
            bnn.diagonal_only = False
            trainer.train(bnn, **objective(bnn, setup, trainer), rate_share=_SECOND_RATE_SHARE)


class FullCovarianceNetwork(BayesianNetwork):
    """A Gaussian posterior whose Cholesky factor is diag(sd) (I + A).

    A is strictly lower triangular, and zero at first. It is stored in units of `lower_unit`.
    """

    lower_unit = 1.0
    diagonal_only = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        count = len(self.mean)
        self.family_state.covariance_lower = nn.Parameter(self.mean.new_zeros(count, count))
        accept_first_release_state(self)
        self._prior_factorizes = self.prior_traits().factorizes

    def sample_weights(self) -> Tensor:
        if self.diagonal_only:
            return super().sample_weights()
        q = self.posterior()
        noise = q.noise(len(q.mean))
        return q.mean + q.std * torch.addmv(noise, self._lower(), noise, alpha=self.lower_unit)

    def kl_terms(self, state: State) -> Tensor:
        if self.diagonal_only:
            return super().kl_terms(state)
        q, lower = self.posterior(), self._lower()
        if self._prior_factorizes:
            # Such a prior sees only q's marginals, so only the entropy needs correcting.
            widening = (1 + self.lower_unit**2 * lower.square().sum(1)).sqrt()
            return self.prior.kl(replace(q, std=q.std * widening), state) + widening.log()
        noise = q.noise(_KL_DRAWS, len(q.mean))
        draws = q.mean + q.std * torch.addmm(noise, noise, lower.T, alpha=self.lower_unit)
        # The draws' own log density, not the entropy: then the estimate is exact where q = p.
        log_q = -0.5 * noise.square().mean(0) - q.std.log() - math.log(math.tau) / 2
        return log_q - self.prior.joint_log_prob(draws, state).mean() / len(q.mean)

    def _lower(self) -> Tensor:
        return cast(Tensor, self.family_state.covariance_lower).tril(-1)
