"""Integrating a joint density of a few dozen numbers, by sequential Monte Carlo."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LogDensity = Callable[[Tensor], Tensor]

_PARTICLES, _LEAPS, _MOVES, _MOST_STAGES = 600, 4, 2, 200
_EFFECTIVE_SHARE = 0.7
_WIDTHS_PER_UNIT = 4


def log_integral(log_density: LogDensity, center: Tensor) -> float:
    """An estimate of log ∫ exp(log_density), for a density whose mass lies around `center`.

    It works on u, where w = center + scale sinh(u), which makes heavy tails light. Particles start
    as standard normal numbers. They are reweighted and moved in stages, until they follow the
    density, and the weights multiply to the integral. NaN if they never get there.
    """
    scale = _WIDTHS_PER_UNIT * _half_widths(log_density, center)

    def log_start(u: Tensor) -> Tensor:
        return -0.5 * (u.square() + math.log(math.tau)).sum(-1)

    def log_ratio(u: Tensor) -> Tensor:
        stretch = (scale * u.cosh()).log().sum(-1)
        return log_density(center + scale * u.sinh()) + stretch - log_start(u)

    particles = torch.randn(_PARTICLES, len(center), dtype=center.dtype)
    done, total, leap = 0.0, 0.0, 0.3
    for _ in range(_MOST_STAGES):
        ratios = log_ratio(particles).detach().nan_to_num(-math.inf)
        increment = 1 - done
        while (increment * ratios).softmax(0).square().sum() * _PARTICLES * _EFFECTIVE_SHARE > 1:
            increment *= 0.8
            if increment < 1e-12:
                return math.nan
        total += (increment * ratios).logsumexp(0).item() - math.log(_PARTICLES)
        if increment == 1 - done:
            return total
        done += increment
        particles = particles[torch.multinomial((increment * ratios).softmax(0), _PARTICLES, True)]
        for _ in range(_MOVES):
            particles, accepted = _hamiltonian_move(
                lambda u, share=done: log_start(u) + share * log_ratio(u),  # type: ignore[misc]
                particles,
                leap,
            )
            leap *= math.exp(accepted - 0.7)
    return math.nan


@torch.no_grad()
def _half_widths(log_density: LogDensity, center: Tensor) -> Tensor:
    """For each number alone, how far it can move before the log density falls by a half."""
    distances = torch.logspace(-7, 4, 45, dtype=center.dtype)
    moved = center + distances[:, None, None] * torch.eye(len(center), dtype=center.dtype)
    falls = log_density(center) - log_density(moved.flatten(0, 1)).view(len(distances), -1)
    return distances[(falls < 0.5).sum(0).clamp(max=len(distances) - 1)]


def _hamiltonian_move(target: LogDensity, start: Tensor, leap: float) -> tuple[Tensor, float]:
    """Each particle after one proposal, and the share of the proposals that were accepted."""

    def value_and_slope(u: Tensor) -> tuple[Tensor, Tensor]:
        u = u.detach().requires_grad_()
        value = target(u)
        return value.detach(), torch.autograd.grad(value.sum(), u)[0]

    steps = leap * start.std(0) * (0.5 + torch.rand(len(start), 1))
    u, momentum = start, torch.randn_like(start)
    value, slope = value_and_slope(u)
    before = value - momentum.square().sum(1) / 2
    for _ in range(_LEAPS):
        momentum = momentum + steps * slope / 2
        u = u + steps * momentum
        value, slope = value_and_slope(u)
        momentum = momentum + steps * slope / 2
    accepted = torch.rand(len(u)).log() < value - momentum.square().sum(1) / 2 - before
    return torch.where(accepted[:, None], u, start), accepted.double().mean().item()
