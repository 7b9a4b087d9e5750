"""What a prior offers a method: its properties, and draws even from a bare density."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from spinbench.bayes.layout import find_sites, flatten
from spinbench.bayes.task_network import TrainingInputs
from spinbench.contracts.posterior import Posterior
from spinbench.contracts.prior import Prior, State
from spinbench.contracts.weights import Weights
from spinbench.errors import InputError

_EVALUATIONS, _EVALUATIONS_AT_ONCE = 2**24, 2**22
_FEWEST_CELLS, _MOST_CELLS = 1000, 40_000
_FINEST_CELL, _REACH = 1e-7, 1e7
_MASS_TOLERANCE = 0.05
_BISECTIONS, _LEAST_JUMP, _NEGLIGIBLE_NATS = 25, 0.01, 12


@dataclass(frozen=True)
class PriorTraits:
    """The properties of a prior on one network, whose flat `weights` have tensors of `sizes`."""

    prior: Prior
    state: State
    weights: Tensor
    sizes: tuple[int, ...]

    @property
    def written(self) -> Prior:
        """The prior as its author wrote it, without any learned scale."""
        written = getattr(self.prior, "written", None)
        return written if isinstance(written, Prior) else self.prior

    @property
    def has_output_term(self) -> bool:
        return self.prior.defines("output_log_prob")

    @property
    def draws_its_own_way(self) -> bool:
        """Whether it replaces the Gaussian draws of a variational posterior, as gates do."""
        return self.prior.defines("sample")

    @property
    def has_density(self) -> bool:
        """Whether it has a log density over the weights that the network computes with."""
        defined = self.prior.defines("log_prob") or self.prior.defines("joint_log_prob")
        return defined and not self.draws_its_own_way

    @property
    def has_kl_per_weight(self) -> bool:
        """False where a joint density is all that there is, so that only the KL's sum is known."""
        return self.prior.defines("kl") or not self.prior.defines("joint_log_prob")

    @property
    def has_own_draws(self) -> bool:
        return self.prior.defines("draw_weights")

    @cached_property
    def factorizes(self) -> bool:
        """Whether the weights are independent. It is tested, as a false claim gives wrong KLs."""
        if not self.written.factorizes or self.prior.defines("joint_log_prob"):
            return False
        if self.prior.defines("log_prob"):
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

    def _seeded_kl(self, mean: Tensor) -> Tensor:
        with torch.random.fork_rng([mean.device] if mean.is_cuda else []):
            q = Posterior(mean, torch.full_like(mean, 0.1), self.sizes, training=False)
            return self.prior.kl(q, self.state)


def is_data_dependent(prior: Prior) -> bool:
    """Whether a prior will see the training data, as far as that is known before its fit."""
    if prior.needs in ("dense", "pruned") or prior.defines("output_log_prob"):
        return True
    inputs = TrainingInputs()
    # A prior made for one architecture may fail on this stand-in. Its fit will tell.
    with suppress(Exception), torch.random.fork_rng([]):
        if _on_a_stand_in(prior, partial(inputs.of, nn.Module())).fitted_parameters:
            return True
    return inputs.were_read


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
    if traits.has_output_term:
        raise InputError("A prior with a term on the outputs cannot be drawn from.")
    if traits.has_own_draws:
        yield from (prior.draw_weights(weights, state) for _ in range(count))
        return
    if not (traits.has_density and traits.factorizes):
        raise InputError(
            f"{type(traits.written).__name__} has no log density of independent weights to draw "
            "from. Define its draw_weights."
        )
    per_weight = [v for v in state.values() if v.shape == weights.shape and v.is_floating_point()]
    centers = [weights, *per_weight]
    if not traits.hyperparameters:
        yield from _draw_normalized(lambda w: prior.log_prob(w, state), centers, count)
        return

    def log_hyperprior(name: str, values: Tensor) -> Tensor:
        values = values.view(len(values), *state[name].shape)
        return prior.log_hyperprior({**state, name: values})[name].reshape(len(values), -1)

    hyperparameters = {
        name: _draw_normalized(partial(log_hyperprior, name), [state[name].flatten()], count)
        for name in traits.hyperparameters
    }
    for number in range(count):
        given = {name: each[number].view_as(state[name]) for name, each in hyperparameters.items()}
        yield _draw_normalized(partial(prior.log_prob, state={**state, **given}), centers, 1)[0]


def _draw_normalized(
    log_density: Callable[[Tensor], Tensor], centers: Sequence[Tensor], count: int
) -> Tensor:
    draws, masses = draw_elementwise(log_density, centers, count)
    worst = masses[(masses - 1).abs().argmax()].item()
    if abs(worst - 1) > _MASS_TOLERANCE:
        raise InputError(
            f"The prior's density sums to {worst:.3g} on a grid, not 1. Add its normalising "
            "constant, or if it has narrow peaks, define its draw_weights."
        )
    return draws


def draw_elementwise(
    log_density: Callable[[Tensor], Tensor], centers: Sequence[Tensor], count: int
) -> tuple[Tensor, Tensor]:
    """`(count, elements)` draws of independent elements, and their densities' sums on a grid.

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
    return center + draws.T, total


@torch.enable_grad()
def jump_in_density(prior: Prior) -> float | None:
    """A weight at which the log density jumps, as at a bound, where it still has mass.

    Every method follows the gradient, which does not show a jump. It is sought on a stand-in
    network, along a line on which all the weights are equal.
    """
    with suppress(Exception), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        traits = _on_a_stand_in(prior, lambda: torch.randn(20, 2, 3, 3, dtype=torch.float64))

        def along(places: Tensor) -> Tensor:
            places = places.detach().requires_grad_()
            w = places[:, None].expand(-1, len(traits.weights))
            values = prior.joint_log_prob(w, traits.state) + 0 * places
            (slopes,) = torch.autograd.grad(values.sum(), places)
            return torch.stack([places, values, slopes.nan_to_num()]).detach()

        grid = along(1e-3 * torch.linspace(-12, 12.01, 400, dtype=torch.float64).sinh())
        left, right = grid[:, :-1], grid[:, 1:]
        for _ in range(_BISECTIONS):
            middle = along((left[0] + right[0]) / 2)
            goes_left = _unexplained(left, middle) >= _unexplained(middle, right)
            left, right = (
                torch.where(goes_left, left, middle),
                torch.where(goes_left, middle, right),
            )
        left, right = along(torch.cat([left[0], right[0]])).chunk(2, 1)
        allowed = _LEAST_JUMP + (right[0] - left[0]) * (left[2].abs() + right[2].abs())
        least = grid[1].nan_to_num(-math.inf).max() - _NEGLIGIBLE_NATS * len(traits.weights)
        jumps = (_unexplained(left, right) > allowed) & (torch.fmax(left[1], right[1]) > least)
        if jumps.any():
            return float(left[0, jumps].abs().min())
    return None


def _unexplained(left: Tensor, right: Tensor) -> Tensor:
    """Between two points, each a place, a value and a slope: the change that the slopes miss."""
    missed = right[1] - left[1] - (right[0] - left[0]) * (left[2] + right[2]) / 2
    return torch.where(left[1].isfinite() | right[1].isfinite(), missed.abs().nan_to_num(1e300), 0)


def _on_a_stand_in(prior: Prior, load_inputs: Callable[[], Tensor]) -> PriorTraits:
    network = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Linear(2, 2)).double()
    sites = find_sites(network)
    weights = Weights(flatten(network, sites), sites, load_inputs)
    sizes = tuple(site.shape.numel() for site in sites)
    return PriorTraits(prior, prior.setup(weights), weights.values, sizes)
