"""Hamiltonian Monte Carlo for a batch of chains, in three parts: integrator, kernel, adaptation.

With position x, momentum p, and for each number a step h, one leapfrog step is

    p ← p + h ∇log π(x) / 2;    x ← x + h p;    p ← p + h ∇log π(x) / 2

A step of its own for each number is the same as a diagonal mass. Neal, 2011.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STEPS_PER_CALL = 2
_STEP_SPREAD = 0.3
_POWER_ITERATIONS, _PROBE, _LEAST_FREQUENCY = 2, 0.1, 0.1
_DIVERGENT_ENERGY = 1000.0
_WANTED_ACCEPTANCE, _MOST_HALVINGS = 0.83, 8
_FIRST_STEP, _LEAST_CURVATURE = 0.5, 1e-4

Phase = Tensor
"""`(4, chains, numbers)`: position, momentum, the log density's slope, and that density."""
Integrator = Callable[[Phase, Tensor], Phase]


def leapfrog(log_density: Callable[[Tensor], Tensor], phase: Phase, step: Tensor) -> Phase:
    """The integrator: `STEPS_PER_CALL` steps."""
    position, momentum, slope, _ = phase
    for _ in range(STEPS_PER_CALL):
        momentum = momentum + 0.5 * step * slope
        position = (position + step * momentum).requires_grad_()
        density = log_density(position)
        (slope,), position = torch.autograd.grad(density.sum(), position), position.detach()
        momentum = momentum + 0.5 * step * slope
    return torch.stack([position, momentum, slope, density.detach()[:, None].expand_as(slope)])


def evaluated(integrate: Integrator, position: Tensor) -> Phase:
    """Steps of length zero fill in the slope and the density, with nothing more to compile."""
    zeros = torch.zeros_like(position)
    return integrate(torch.stack([position, zeros, zeros, zeros]), zeros)


class Transition(NamedTuple):
    """Where the chains are after one proposal, and what became of each one's trajectory."""

    position: Tensor
    slope: Tensor
    frequency: Tensor
    energy_error: Tensor
    accepted: Tensor

    @property
    def diverged(self) -> Tensor:
        return self.energy_error > _DIVERGENT_ENERGY


def transition(
    integrate: Integrator, position: Tensor, units: Tensor, step: Tensor, calls: int
) -> Transition:
    """The kernel: a trajectory from a fresh momentum, and a Metropolis test.

    h is about `step` × `units` over the fastest frequency where the chain is. That varies tenfold
    across a network's posterior, and a chain with one h for everywhere sticks where it is stiff.
    h is drawn around that value, from a Weibull distribution, which is seldom much too long. The
    test counts the chance of the same h on the way back.
    """
    start = end = evaluated(integrate, position)
    start[1], frequency = torch.randn_like(position), _frequency(integrate, start, units)
    jitter = torch.empty_like(frequency).exponential_().log()
    steps = (step * (_STEP_SPREAD * jitter).exp() / frequency)[:, None] * units
    for _ in range(calls):
        end = integrate(end, steps)
    back = jitter + (_frequency(integrate, end, units) / frequency).log() / _STEP_SPREAD
    error = (_energy(end) - _energy(start)).nan_to_num(math.inf, math.inf, math.inf)
    log_ratio = (back - back.exp()) - (jitter - jitter.exp()) - error
    accepted = torch.rand_like(error).log() < log_ratio
    kept = torch.where(accepted[:, None], end, start)
    return Transition(kept[0], kept[2], frequency, error, accepted)


def _energy(phase: Phase) -> Tensor:
    return 0.5 * phase[1].square().sum(1) - phase[3, :, 0]


def _frequency(integrate: Integrator, phase: Phase, units: Tensor) -> Tensor:
    """The root of the largest curvature, by power iteration. It depends on the position alone."""
    change = phase[2] * units
    for _ in range(_POWER_ITERATIONS):
        probe = phase[0] + _PROBE * units * F.normalize(change)
        change = (evaluated(integrate, probe)[2] - phase[2]) * units / _PROBE
    return (torch.sqrt(change.square().sum(1)) + _LEAST_FREQUENCY**2).sqrt()


class Adaptation(nn.Module):
    """Each number's unit, the step, and the length of a trajectory, as warm-up learns them.

    Units come from the curvature. The positions' spread would mislead, as hidden units swap places.
    """

    curvature: Tensor
    variance: Tensor
    frequency: Tensor
    log_step: Tensor
    rejections: Tensor

    def __init__(self, chains: int, numbers: int, most_steps: int) -> None:
        super().__init__()
        self._most_steps = most_steps
        self.register_buffer("curvature", torch.ones(numbers))
        self.register_buffer("variance", torch.full((numbers,), 1e12))
        self.register_buffer("frequency", torch.ones(()))
        self.register_buffer("log_step", torch.tensor(math.log(_FIRST_STEP)))
        self.register_buffer("rejections", torch.zeros(chains))

    def step(self) -> Tensor:
        """For each chain. In warm-up, one that is stuck on its way down takes shorter ones."""
        return (self.log_step - math.log(2) * (self.rejections - 1).clamp(min=0)).exp()

    def units(self) -> Tensor:
        return (self.curvature + _LEAST_CURVATURE).rsqrt()

    def calls(self) -> int:
        """Enough for a quarter period along the widest number. A network always needs the most."""
        widest = (self.variance.sqrt() / self.units()).max()
        steps = (math.pi / 2 * widest * self.frequency / self.log_step.exp()).item()
        return math.ceil(min(self._most_steps, 1 + steps) / STEPS_PER_CALL)

    def update(self, last: Transition, curvature: Tensor, number: int, warmup: int) -> None:
        """After the transition of this number, of `warmup` in all."""
        share = forgetting(number, warmup)
        self.curvature.lerp_(curvature, share)
        self.frequency.lerp_(last.frequency.median(), share)
        if len(last.position) > 1:
            self.variance.lerp_(last.position.var(0), share)
        rejections = self.rejections + torch.where(last.accepted, -1, 1)
        self.rejections.copy_(rejections.clamp(0, _MOST_HALVINGS) * (number + 1 < warmup))
        acceptance = (-last.energy_error).exp().clamp(max=1).mean()
        self.log_step.add_(min(1.0, 3 * share) * (acceptance - _WANTED_ACCEPTANCE))


def forgetting(number: int, warmup: int) -> float:
    """The weight of a new value in a mean that forgets the way to equilibrium, and then settles."""
    return 1 / min(1 + number, 3 + max(0.0, number - warmup / 2) / 2)


def gradients_in(calls: int) -> int:
    """What a transition of so many calls costs a chain."""
    return (calls + 1 + 2 * _POWER_ITERATIONS) * STEPS_PER_CALL
