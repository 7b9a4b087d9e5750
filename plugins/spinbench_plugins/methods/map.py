from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from spinbench import FitSetup, Method, Posterior, State
from spinbench_plugins.methods.variational import (
    Adapted,
    Variational,
    require_density,
    start_posterior,
)


class Map(Variational, Method):
    """The most probable weights: the NLL less the log prior is minimised, with no draws."""

    version = "1"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Only the choice of epoch stops a learned noise sd from shrinking to the training error.
        return {"fit": {"kl": "sum", "keep": "best"}}

    def check_setup(self, setup: FitSetup) -> None:
        require_density(setup)

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, _Point)
        bnn.rho.requires_grad_(False)
        return bnn

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        return super().draws(module, 1)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return {}


class _Point(Adapted):
    def kl(self, q: Posterior, state: State) -> Tensor:
        return -self.inner.log_prob(q.mean, state)

    def sample(self, q: Posterior, state: State) -> Tensor:
        return q.mean
