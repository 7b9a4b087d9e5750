from collections.abc import Callable, Collection, Iterator, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSettings, FitSetup, Method, Prior, Trainer

_RANDOM_START_STD = 0.1
_REPORTED_KL_REPEATS = 10


class MeanField(Method):
    """Variational inference with a factorised Gaussian posterior, one draw per step."""

    version = "1"

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def build(self, setup: FitSetup) -> nn.Module:
        prior, settings = cast(Prior, setup.prior), setup.settings
        start = setup.network("dense" if settings.start == "dense" else "fresh")
        reference = setup.network(prior.needs) if prior.needs else None
        bnn = BayesianNetwork(start, prior, init_std=settings.init_std, reference=reference)
        prior_state = bnn.prior_state.state_dict()
        if settings.start == "random" and prior.start(prior_state) is None:
            with torch.no_grad():
                bnn.mean.normal_(0.0, _RANDOM_START_STD)
                bnn.rho.add_(torch.randn_like(bnn.rho), alpha=_RANDOM_START_STD)
        return bnn

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        bnn, settings = cast(BayesianNetwork, module), setup.settings
        divisor = trainer.observations if settings.kl == "sum" else settings.batch_size
        trainer.train(
            bnn,
            penalty=lambda: bnn.kl(settings.kl) * (settings.kl_weight / divisor),
            scales=[bnn.rho, *bnn.prior_state.parameters()],
        )

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        for _ in range(count):
            yield cast(BayesianNetwork, module).draw()

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        bnn = cast(BayesianNetwork, module)
        # Averaged because some priors estimate their KL from draws.
        kl = sum(bnn.kl().item() for _ in range(_REPORTED_KL_REPEATS)) / _REPORTED_KL_REPEATS
        return {"kl": kl, "active_share": bnn.active_share()}
