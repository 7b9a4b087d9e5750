"""What a prior offers a method: its properties, and draws even from a bare density."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from spinbench.bayes.layout import find_sites, flatten
from spinbench.contracts.posterior import Posterior
from spinbench.contracts.prior import Prior, State
from spinbench.contracts.weights import Weights
from spinbench.errors import InputError

_EVALUATIONS, _EVALUATIONS_AT_ONCE = 2**24, 2**22
_FEWEST_CELLS, _MOST_CELLS = 1000, 40_000
_FINEST_CELL, _REACH = 1e-7, 1e7
_MASS_TOLERANCE = 0.05


@dataclass(frozen=True)
class PriorTraits:
    """The properties of a prior on one network, whose flat `weights` have tensors of `sizes`."""

    prior: Prior
    state: State
    weights: Tensor
    sizes: tuple[int, ...]

    @property
    def draws_its_own_way(self) -> bool:
        """Whether it replaces the Gaussian draws of a variational posterior, as gates do."""
        return self.defines("sample")

    @property
    def has_density(self) -> bool:
        """Whether it has a log density over the weights that the network computes with."""
        defined = self.defines("log_prob") or self.defines("joint_log_prob")
        return defined and not self.draws_its_own_way

    @property
    def has_kl_per_weight(self) -> bool:
        """False where a joint density is all that there is, so that only the KL's sum is known."""
        return self.defines("kl") or not self.defines("joint_log_prob")

    @property
    def has_own_draws(self) -> bool:
        return self.defines("draw_weights")

    @cached_property
    def factorizes(self) -> bool:
        """Whether the weights are independent. It is tested, as a false claim gives wrong KLs."""
        if not self.prior.factorizes or self.defines("joint_log_prob"):
            return False
        if self.defines("log_prob"):
            return _is_elementwise(lambda w: self.prior.log_prob(w, self.state), self.weights)
        return _is_elementwise(self._seeded_kl, self.weights)

    @cached_property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names in `state` that have a hyperprior."""
        with torch.no_grad():
            densities = self.prior.log_hyperprior(self.state)
        for name, density in densities.items():
            if not isinstance(self.state.get(name), nn.Parameter):
                raise ValueError(
                    f"log_hyperprior names '{name}', which setup must make a Parameter"
                )
            if density.shape != self.state[name].shape:
                raise ValueError(f"log_hyperprior must give one value per element of '{name}'")
        return tuple(densities)

    @cached_property
    def fitted_parameters(self) -> tuple[str, ...]:
        """The names of the prior's parameters that have no hyperprior, and so follow the data."""
        others = [
            name
            for name, value in self.state.items()
            if isinstance(value, nn.Parameter) and name not in self.hyperparameters
        ]
        if not others or self.draws_its_own_way:
            return ()
        if not self.has_density:
            return tuple(others)
        # A parameter that the density ignores belongs to the prior's own variational posterior.
        with torch.enable_grad():
            probes = {name: self.state[name].detach().requires_grad_() for name in others}
            w = self.weights.detach().requires_grad_()
            density = self.prior.joint_log_prob(w, {**self.state, **probes})
            slopes = torch.autograd.grad(density, list(probes.values()), allow_unused=True)
        return tuple(name for name, slope in zip(others, slopes, strict=True) if slope is not None)

    def defines(self, hook: str) -> bool:
        """Whether the prior has its own version of one of `Prior`'s methods."""
        return getattr(type(self.prior), hook) is not getattr(Prior, hook)

    def _seeded_kl(self, mean: Tensor) -> Tensor:
        with torch.random.fork_rng([mean.device] if mean.is_cuda else []):
            q = Posterior(mean, torch.full_like(mean, 0.1), self.sizes, training=False)
            return self.prior.kl(q, self.state)


def is_data_dependent(prior: Prior) -> bool:
    """Whether a prior will see the training data, as far as that is known before its fit."""
    if prior.needs or type(prior).setup is Prior.setup:
        return bool(prior.needs)
    try:
        with torch.random.fork_rng([]):
            network = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Linear(2, 2))
            sites = find_sites(network)
            weights = Weights(flatten(network, sites), sites)
            state, sizes = prior.setup(weights), tuple(site.shape.numel() for site in sites)
        return bool(PriorTraits(prior, state, weights.values, sizes).fitted_parameters)
    except Exception:
        # A prior made for one architecture may fail on this stand-in. Its fit will tell.
        return False


@torch.no_grad()
def _is_elementwise(function: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Any two positions differ in some bit, so moving those with one bit tests every pair."""
    before, positions = function(x), torch.arange(len(x), device=x.device)
    for bit in range(len(x).bit_length()):
        has_bit = (positions >> bit & 1).bool()
        for moved in (has_bit, ~has_bit):
            after = function(x + 0.37 * moved)
            if not torch.allclose(after[~moved], before[~moved], rtol=0, atol=0, equal_nan=True):
                return False
    return True


@torch.no_grad()
def draws_from_prior(traits: PriorTraits, count: int) -> Iterator[Tensor]:
    """Flat weights, from the prior's `draw_weights` if it has one, and else from its density."""
    prior, state, weights = traits.prior, traits.state, traits.weights
    if traits.has_own_draws:
        yield from (prior.draw_weights(weights, state) for _ in range(count))
        return
    if not (traits.has_density and traits.factorizes):
        raise InputError(
            f"{type(prior).__name__} has no log density of independent weights to draw from. "
            "Define its draw_weights."
        )
    per_weight = [v for v in state.values() if v.shape == weights.shape and v.is_floating_point()]
    centers = [weights, *per_weight]
    if not traits.hyperparameters:
        yield from draw_elementwise(lambda w: prior.log_prob(w, state), centers, count)
        return

    def log_hyperprior(name: str, values: Tensor) -> Tensor:
        values = values.view(len(values), *state[name].shape)
        return prior.log_hyperprior({**state, name: values})[name].reshape(len(values), -1)

    hyperparameters = {
        name: draw_elementwise(partial(log_hyperprior, name), [state[name].flatten()], count)
        for name in traits.hyperparameters
    }
    for number in range(count):
        given = {name: each[number].view_as(state[name]) for name, each in hyperparameters.items()}
        yield draw_elementwise(partial(prior.log_prob, state={**state, **given}), centers, 1)[0]


def draw_elementwise(
    log_density: Callable[[Tensor], Tensor], centers: Sequence[Tensor], count: int
) -> Tensor:
    """`(count, elements)` draws of independent elements, by summing their densities on a grid.

    Each element's cells are finest at the likeliest of zero and `centers`, and widen in proportion
    to their distance from it, so that one grid serves a narrow density and a heavy tail alike.
    """
    candidates = torch.stack([torch.zeros_like(centers[0]), *centers])
    likeliest = log_density(candidates).nan_to_num(-torch.inf).argmax(0, keepdim=True)
    center = candidates.gather(0, likeliest)[0]
    cells = min(_MOST_CELLS, max(_FEWEST_CELLS, _EVALUATIONS // len(center))) // 2 * 2
    end = torch.tensor(_REACH / _FINEST_CELL).asinh().item()
    edges = (_FINEST_CELL * torch.linspace(-end, end, cells + 1).double().sinh()).to(center)
    lows, widths = edges[:-1], edges.diff()

    # A block of cells at a time. Each takes over a draw with its share of the mass so far.
    total, draws = torch.zeros_like(center), center.new_zeros(len(center), count)
    block = max(1, _EVALUATIONS_AT_ONCE // len(center))
    for low, width in zip(lows.split(block), widths.split(block), strict=True):
        density = log_density(center + (low + width / 2)[:, None]).exp().nan_to_num(0.0, 0.0)
        running = (density * width[:, None]).T.cumsum(1).contiguous()
        total = total + running[:, -1]
        cell = torch.searchsorted(running, torch.rand_like(draws) * total[:, None], right=True)
        taken, cell = cell < len(low), cell.clamp(max=len(low) - 1)
        draws = torch.where(taken, low[cell] + width[cell] * torch.rand_like(draws), draws)
    worst = total[(total - 1).abs().argmax()].item()
    if abs(worst - 1) > _MASS_TOLERANCE:
        raise InputError(
            f"The prior's density sums to {worst:.3g} on a grid, not 1. Add its normalising "
            "constant, or if it has narrow peaks, define its draw_weights."
        )
    return center + draws.T
