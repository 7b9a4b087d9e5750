from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSettings, FitSetup, InputError, Method, Trainer
from spinbench_plugins.methods.variational import require_at_most, require_density, start_posterior

_ROWS_AT_ONCE = 8192
_ROWS_WATCHED = 100
_LOG_NOISE_PRIOR_STD = 2.0
_DIAGNOSTICS = ("r_hat", "ess", "divergences")


class Hmc(Method):
    """Hamiltonian Monte Carlo on the whole training set, by Pyro's No-U-Turn sampler.

    Each chain makes `per_epoch` transitions for each of `fit.epochs`; the first half is warm-up.
    A learned noise sd is sampled too, its log under N(0, 2²) in standardised units.
    """

    version = "1"
    reads = ("epochs", "start", "init_std", "kl", "kl_weight")

    chains: PositiveInt = 2
    per_epoch: Annotated[int, Field(ge=8)] = 10
    max_tree_depth: PositiveInt = 7
    max_weights: PositiveInt = 10_000

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"fit": {"kl": "sum"}}

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def check_setup(self, setup: FitSetup) -> None:
        require_density(setup)
        require_at_most(self.max_weights, setup, "each draw takes many passes over all the data")
        if setup.settings.kl != "sum" or not setup.settings.kl_weight:
            raise InputError('it samples a posterior. Set fit.kl = "sum", and kl_weight above 0.')

    def build(self, setup: FitSetup) -> nn.Module:
        kept = self.per_epoch * setup.settings.epochs // 2
        return Samples(start_posterior(setup), self.chains, kept)

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        from pyro.infer import MCMC, NUTS
        from pyro.ops import stats

        samples, batches = cast(Samples, module).eval(), list(trainer.batches(_ROWS_AT_ONCE))
        rows = sum(len(targets) for _, targets in batches)
        scale = trainer.observations / (rows * setup.settings.kl_weight)

        def potential(point: Mapping[str, Tensor]) -> Tensor:
            nlls = (trainer.nll(samples.at(point["all"], x), y) * len(y) for x, y in batches)
            return scale * sum(nlls) - samples.log_prior(point["all"])

        kept, divergences = samples.points.shape[1], 0
        for chain in samples.points:
            kernel = NUTS(potential_fn=potential, max_tree_depth=self.max_tree_depth)
            start = {"all": samples.start()}
            sampler = MCMC(kernel, kept, kept, start, disable_progbar=True)
            sampler.run()
            chain[:, : len(start["all"])] = sampler.get_samples()["all"]
            divergences += len(sampler._diagnostics[0]["divergences"])

        # Judged by outputs, as networks that differ in their weights can be the same function.
        with torch.no_grad():
            inputs = batches[0][0][:_ROWS_WATCHED]
            outputs = [
                samples.at(point, inputs).flatten() for point in samples.points.flatten(0, 1)
            ]
            watched = torch.stack(outputs).unflatten(0, (self.chains, kept)).cpu().double()
            watched = watched[..., watched.std((0, 1)) > 0]
            if not watched.numel():
                raise ValueError("the chains never moved. Raise fit.epochs, for a longer warm-up")
            r_hat = stats.split_gelman_rubin(watched).max().clamp(max=1e6)
            ess = stats.effective_sample_size(watched).nan_to_num().min().clamp(min=1)
            samples.diagnostics.copy_(torch.tensor([r_hat, ess, divergences]))

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        samples = cast(Samples, module)
        points = samples.points.flatten(0, 1)
        for index in torch.linspace(0, len(points) - 1, min(count, len(points))).round().tolist():
            yield partial(samples.at, points[int(index)])

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return dict(zip(_DIAGNOSTICS, cast(Samples, module).diagnostics.tolist(), strict=True))


class Samples(nn.Module):
    """`points` is `(chains, draws, weights + 1)`. A call predicts with one of them, at random.

    The last column is the log of a factor on the noise sd, and is 0 unless the noise is learned.
    Other parameters outside convolution and linear layers stay as they were at the start.
    """

    points: Tensor
    diagnostics: Tensor

    def __init__(self, bnn: BayesianNetwork, chains: int, draws: int) -> None:
        super().__init__()
        noise = dict(bnn.network.named_parameters()).get("log_noise")
        self._has_noise = noise is not None
        self._learns_noise = noise is not None and noise.requires_grad
        self.bnn = bnn.requires_grad_(False)
        self.register_buffer("points", bnn.mean.new_zeros(chains, draws, len(bnn.mean) + 1))
        self.register_buffer("diagnostics", torch.zeros(len(_DIAGNOSTICS)))

    def forward(self, inputs: Tensor) -> Tensor:
        points = self.points.flatten(0, 1)
        return self.at(points[torch.randint(len(points), ())], inputs)

    def start(self) -> Tensor:
        """A draw near the starting weights, so that chains differ."""
        weights = self.bnn.posterior().sample()
        return torch.cat([weights, weights.new_zeros(int(self._learns_noise))])

    def at(self, point: Tensor, inputs: Tensor) -> Tensor:
        weights, factor = self._parts(point)
        outputs: Tensor = self.bnn.with_weights(weights)(inputs)
        if not (self._has_noise and len(factor)):
            return outputs
        return outputs * torch.cat([factor.new_ones(1), factor.exp()])

    def log_prior(self, point: Tensor) -> Tensor:
        weights, factor = self._parts(point)
        log_prior = self.bnn.prior.log_prob(weights, self.bnn.prior_state.state_dict()).sum()
        if not len(factor):
            return log_prior
        log_noise = self.bnn.network.get_parameter("log_noise") + factor[0]
        return log_prior - 0.5 * (log_noise / _LOG_NOISE_PRIOR_STD).square()

    def _parts(self, point: Tensor) -> tuple[Tensor, Tensor]:
        return point[: len(self.bnn.mean)], point[len(self.bnn.mean) :]
