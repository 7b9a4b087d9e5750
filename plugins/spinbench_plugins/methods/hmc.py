from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSettings, FitSetup, Method, Trainer
from spinbench_plugins.methods.samples import ROWS_WATCHED, Samples, check_sampling
from spinbench_plugins.methods.variational import noise_from_cpu, require_at_most, start_posterior

_ROWS_AT_ONCE = 8192
_STORED_DIAGNOSTICS = ("r_hat", "ess", "divergences")


class Hmc(Method):
    """Hamiltonian Monte Carlo on the whole training set, by Pyro's No-U-Turn sampler.

    Each chain makes `per_epoch` transitions for each of `fit.epochs`; the first half is warm-up.
    """

    version = "1"
    reads = ("epochs", "start", "init_std", "kl", "kl_weight", "layers")

    chains: Annotated[int, Field(gt=0, le=1000)] = 2
    per_epoch: Annotated[int, Field(ge=8, le=100_000)] = 10
    max_tree_depth: Annotated[int, Field(gt=0, le=20)] = 7
    max_weights: PositiveInt = 10_000

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"fit": {"kl": "sum"}}

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def check_setup(self, setup: FitSetup) -> None:
        bnn = check_sampling(setup)
        require_at_most(self.max_weights, bnn, "each draw takes many passes over all the data")

    def build(self, setup: FitSetup) -> nn.Module:
        kept = self.per_epoch * setup.settings.epochs // 2
        return HmcSamples(start_posterior(setup, BayesianNetwork), self.chains, kept)

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        from pyro.infer import MCMC, NUTS

        samples, batches = cast(HmcSamples, module).eval(), list(trainer.batches(_ROWS_AT_ONCE))
        posterior, rows = samples.posterior, sum(len(targets) for _, targets in batches)
        scale = trainer.observations / (rows * setup.settings.kl_weight)

        def potential(point: Mapping[str, Tensor]) -> Tensor:
            nlls = (posterior.mean_nll(point["all"], x, y) * len(y) for x, y in batches)
            return scale * sum(nlls) - posterior.log_prior(point["all"])

        kept, divergences, q = samples.points.shape[1], 0, samples.bnn.posterior()
        for chain in samples.points:
            kernel = NUTS(potential_fn=potential, max_tree_depth=self.max_tree_depth)
            start = posterior.point_at(q.mean + q.std * noise_from_cpu(q.mean))
            sampler = MCMC(kernel, kept, kept, {"all": start}, disable_progbar=True)
            sampler.run()
            chain[:, : posterior.size] = sampler.get_samples()["all"]
            divergences += len(sampler.diagnostics()["divergences"]["chain 0"])

        found = samples.mixing(trainer.validation_inputs(ROWS_WATCHED), setup.data)
        found["divergences"], samples.r_hat_median = divergences, found["r_hat_median"]
        samples.diagnostics.copy_(torch.tensor([found[name] for name in _STORED_DIAGNOSTICS]))

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        return cast(HmcSamples, module).draws(count)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        samples = cast(HmcSamples, module)
        stored = dict(zip(_STORED_DIAGNOSTICS, samples.diagnostics.tolist(), strict=True))
        return {**stored, "r_hat_median": samples.r_hat_median}


class HmcSamples(Samples):
    """The draws of `hmc`, with its diagnostics."""

    diagnostics: Tensor
    r_hat_median: float | None = None
    """Not in the `state_dict`, whose layout is the first release's."""

    def __init__(self, bnn: BayesianNetwork, chains: int, draws: int) -> None:
        super().__init__(bnn, chains, draws)
        self.register_buffer("diagnostics", torch.zeros(len(_STORED_DIAGNOSTICS)))
