"""Drawing weights from a prior, which may have no more than a log density."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from spinbench.bayes.traits import PriorTraits
from spinbench.errors import InputError

_EVALUATIONS, _EVALUATIONS_AT_ONCE = 2**24, 2**22
_FEWEST_CELLS, _MOST_CELLS = 1000, 40_000
_FINEST_CELL, _REACH = 1e-7, 1e7
_MASS_TOLERANCE = 0.05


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
