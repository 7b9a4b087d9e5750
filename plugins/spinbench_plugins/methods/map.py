from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSetup, InputError, Method, State
from spinbench_plugins.methods.variational import (
    Variational,
    scale_columns,
    start_posterior,
    untrained,
)


class Map(Variational, Method):
    """The most probable weights: the NLL less the log prior is minimised, with no draws."""

    version = "1"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Only the choice of epoch stops a learned noise sd from shrinking to the training error.
        return {"fit": {"kl": "sum", "keep": "best"}}

    def check_setup(self, setup: FitSetup) -> None:
        super().check_setup(setup)
        traits = untrained(setup).prior_traits()
        if not traits.has_density or traits.written.defines("log_hyperprior"):
            raise InputError(
                "the method needs a log density over the weights alone, and this prior has none. "
                "Choose another prior, or mean-field."
            )
        if setup.settings.kl != "sum" and not traits.factorizes:
            raise InputError('dependent weights have no term for each tensor. Set fit.kl = "sum".')

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, PointNetwork)
        bnn.rho.requires_grad_(False)
        return bnn

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        return super().draws(module, 1)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return scale_columns(cast(BayesianNetwork, module).learned_scales())


class PointNetwork(BayesianNetwork):
    """A posterior that is all at `mean`. Minus the log prior stands in for its KL.

    A learned scale is a point too. The density is then that of the weights divided by it, since
    that of the weights themselves is highest where the scale has all but vanished.
    """

    integrates_hyperparameters = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._prior_factorizes = self.prior_traits().factorizes

    def sample_weights(self) -> Tensor:
        return self.mean

    def kl_terms(self, state: State) -> Tensor:
        if self._prior_factorizes:
            terms = self.prior.log_prob(self.mean, state)
        else:
            terms = (self.prior.joint_log_prob(self.mean, state) / len(self.mean)).expand_as(
                self.mean
            )
        densities, scales = self.prior.log_hyperprior(state), self.prior.weight_scales(state)
        if not densities or scales is None:
            return -terms
        hyperprior = sum(density.sum() for density in densities.values())
        return -(terms + scales.log() + hyperprior / len(self.mean))
