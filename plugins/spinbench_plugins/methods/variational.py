"""What the methods that fit a `BayesianNetwork` share."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, cast

import torch
from torch import Tensor, nn

from spinbench import (
    BayesianNetwork,
    FitSettings,
    FitSetup,
    InputError,
    Posterior,
    Prior,
    State,
    Trainer,
    Weights,
    bayesianize,
)

_RANDOM_START_STD = 0.1
_REPORTED_KL_REPEATS = 10


class Variational:
    """A method's steps for minimising the NLL plus the KL. It is mixed into a `Method`."""

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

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
        # Averaged because some priors estimate their KL from draws.
        values = [cast(BayesianNetwork, module).kl().item() for _ in range(_REPORTED_KL_REPEATS)]
        return {"kl": sum(values) / _REPORTED_KL_REPEATS}


class Adapted(Prior):
    """Hands everything on to `inner`. A method overrides what its posterior does differently."""

    inner: Prior

    def setup(self, weights: Weights) -> State:
        return self.inner.setup(weights)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return self.inner.kl(q, state)

    def sample(self, q: Posterior, state: State) -> Tensor:
        return self.inner.sample(q, state)

    def posterior_mean(self, q: Posterior, state: State) -> Tensor:
        return self.inner.posterior_mean(q, state)

    def start(self, state: State) -> tuple[Tensor, Tensor] | None:
        return self.inner.start(state)


def start_posterior(
    setup: FitSetup,
    adapted: type[Adapted] | None = None,
    network_type: type[BayesianNetwork] = BayesianNetwork,
    trained: Literal["dense", "pruned"] = "dense",
) -> BayesianNetwork:
    """A posterior at the start that `[fit]` asks for: random, or the `trained` network."""
    own, settings = cast(Prior, setup.prior), setup.settings
    prior = adapted(inner=own) if adapted else own
    start = setup.network("fresh" if settings.start == "random" else trained)
    reference = setup.network(own.needs) if own.needs else None
    bnn = network_type(start, prior, init_std=settings.init_std, reference=reference)
    if settings.start == "random" and prior.start(bnn.prior_state.state_dict()) is None:
        with torch.no_grad():
            bnn.mean.normal_(0.0, _RANDOM_START_STD)
            bnn.rho.add_(torch.randn_like(bnn.rho), alpha=_RANDOM_START_STD)
    return bnn


def require_gaussian_draws(setup: FitSetup) -> None:
    if type(cast(Prior, setup.prior)).sample is not Prior.sample:
        raise InputError(
            "this prior draws its weights in a way of its own, and the method needs Gaussian "
            "draws. Choose another prior, or plain mean-field."
        )


def require_density(setup: FitSetup) -> None:
    prior = cast(Prior, setup.prior)
    if type(prior).log_prob is Prior.log_prob or type(prior).sample is not Prior.sample:
        raise InputError(
            "the method needs a log density over the weights alone, and this prior has none. "
            "Choose another prior, or mean-field."
        )


def require_at_most(most: int, setup: FitSetup, reason: str) -> None:
    count = len(bayesianize(setup.network("fresh")).mean)
    if count > most:
        raise InputError(
            f"the network has {count:,} weights, and {reason}. Choose a smaller model, or raise "
            f"the method's max_weights from {most}."
        )
