"""Underdamped Langevin dynamics, which samples exp(-U / temperature) for U = -log posterior.

With position x, velocity v, and standard normal noise ξ, one step is (Leimkuhler and Matthews'
BAOAB splitting, which is exact for a Gaussian at any stable step):

    v ← v - h ∇U(x)
    x ← x + h v / 2
    v ← momentum v + √(temperature (1 - momentum²)) ξ
    x ← x + h v / 2

Each number has its own h = step size / √curvature, which is the same as giving it that mass. At
equilibrium, the mean squared gradient is the curvature times the temperature. It is estimated
during warm-up and then frozen. With minibatches it includes their noise, which shrinks h to match.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork
from spinbench_plugins.methods.samples import Samples

# The estimate starts high, so that the first steps are small, and has a floor for flat directions.
_FIRST_CURVATURE, _LEAST_CURVATURE = 1e6, 1e-4
# It remembers this share of the steps so far, and so forgets the way to equilibrium.
_MEMORY_SHARE, _SHORTEST_MEMORY = 0.1, 10
# A gradient is cut off at this many times its usual size. Otherwise one step into a region far
# stiffer than warm-up saw would throw a chain out for good.
_LARGEST_GRADIENT = 10.0
# Above this many numbers a step is bound by arithmetic, and one chain at a time is as fast.
_MOST_NUMBERS_BATCHED = 20_000


@dataclass(frozen=True)
class Dynamics:
    """The settings of the chains. `observations` is the weight of a batch's mean NLL in U."""

    step_size: float
    momentum: float
    temperature: float
    warmup_share: float
    cycles: int
    steps_per_batch: int
    observations: float

    def warmup_steps(self, steps: int) -> int:
        return int(self.warmup_share * steps)

    def phase(self, step: int, steps: int) -> float:
        """How far a step is through its cycle, from 0 to below 1. Warm-up is no part of a cycle."""
        warmup = self.warmup_steps(steps)
        return max(0, step - warmup) * self.cycles / (steps - warmup) % 1


class Chains(Samples):
    """Several chains as they stand, a row for each, and the draws that they have kept so far."""

    position: Tensor
    velocity: Tensor
    squared_gradient: Tensor
    filled: Tensor
    squared_velocity: Tensor

    def __init__(self, bnn: BayesianNetwork, chains: int, draws: int) -> None:
        super().__init__(bnn, chains, draws)
        for name in ("position", "velocity", "squared_gradient"):
            self.register_buffer(name, torch.zeros_like(self.points[:, 0]))
        self.register_buffer("filled", torch.zeros((), dtype=torch.long))
        self.register_buffer("squared_velocity", torch.zeros(()))
        self.diagnostics: Mapping[str, float] = {}

    def kept(self) -> Tensor:
        """During warm-up, the chains' present positions stand in."""
        filled = int(self.filled)
        return self.points[:, :filled] if filled else self.position[:, None]

    def kinetic_temperature(self) -> float:
        """The mean squared velocity at the kept draws. Above `temperature`, the chains run hot."""
        return (self.squared_velocity / self.filled).item()

    def train(self, mode: bool = True) -> Self:
        """Only BatchNorm trains. Dropout would add noise that is no part of the posterior."""
        super().train(False)
        for layer in self.normalizing_layers():
            layer.train(mode)
        return self

    def normalizing_layers(self) -> list[nn.Module]:
        return [layer for layer in self.modules() if getattr(layer, "track_running_stats", False)]


class Langevin:
    """The update that the training loop calls with each batch."""

    def __init__(self, chains: Chains, dynamics: Dynamics) -> None:
        self._chains, self._dynamics = chains, dynamics
        is_small = chains.posterior.size <= _MOST_NUMBERS_BATCHED
        self._batched = is_small and len(chains.position) > 1 and not chains.normalizing_layers()

    def __call__(self, inputs: Tensor, targets: Tensor, step: int, steps: int) -> Tensor:
        repeats = self._dynamics.steps_per_batch
        for number in range(step * repeats, (step + 1) * repeats):
            gradient, losses = self._gradient(inputs, targets)
            self._move(gradient, number, steps * repeats)
            self._keep_if_due(number, steps * repeats)
        return losses

    def _gradient(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """∇U of each chain, and the two parts of U per observation, averaged over the chains."""
        posterior, observations = self._chains.posterior, self._dynamics.observations

        def parts(point: Tensor) -> Tensor:
            nll = posterior.mean_nll(point, inputs, targets)
            return torch.stack([nll, -posterior.log_prior(point).to(nll.dtype) / observations])

        def differentiated(
            function: Callable[[Tensor], Tensor], at: Tensor
        ) -> tuple[Tensor, Tensor]:
            at = at.detach().requires_grad_()
            values = function(at)
            return torch.autograd.grad(values.sum() * observations, at)[0], values.detach()

        points = self._chains.position[:, : posterior.size]
        if self._batched:
            try:
                gradient, values = differentiated(torch.vmap(parts), points)
                return gradient, values.mean(0)
            except (RuntimeError, ValueError):
                # A model or a prior that branches on values cannot be batched.
                self._batched = False
        gradients, each = zip(*(differentiated(parts, point) for point in points), strict=True)
        return torch.stack(gradients), torch.stack(each).mean(0)

    def _move(self, gradient: Tensor, step: int, steps: int) -> None:
        chains, dynamics, size = self._chains, self._dynamics, gradient.shape[1]
        position, velocity = chains.position[:, :size], chains.velocity[:, :size]
        squared, temperature = chains.squared_gradient[:, :size], dynamics.temperature
        if step == 0:
            squared.fill_(_FIRST_CURVATURE * temperature)
        if step <= dynamics.warmup_steps(steps):
            weight = 1 / max(_SHORTEST_MEMORY, _MEMORY_SHARE * step)
            squared.lerp_(gradient.square(), weight).clamp_(min=_LEAST_CURVATURE * temperature)

        # h is length times unit.
        cycle = (1 + math.cos(math.pi * dynamics.phase(step, steps))) / 2
        length, unit = dynamics.step_size * cycle * math.sqrt(temperature), squared.rsqrt()
        kick = gradient.mul_(unit).clamp_(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
        velocity.sub_(kick, alpha=length)
        position.addcmul_(unit, velocity, value=length / 2)
        spread = math.sqrt(temperature * (1 - dynamics.momentum**2))
        velocity.mul_(dynamics.momentum).add_(torch.randn_like(gradient), alpha=spread)
        position.addcmul_(unit, velocity, value=length / 2)

    def _keep_if_due(self, step: int, steps: int) -> None:
        chains = self._chains
        slot = _slots(self._dynamics, steps, chains.points.shape[1]).get(step)
        if slot is not None:
            chains.points[:, slot] = chains.position
            chains.filled.fill_(slot + 1)
            chains.squared_velocity += chains.velocity[:, : chains.posterior.size].square().mean()


@cache
def _slots(dynamics: Dynamics, steps: int, most: int) -> dict[int, int]:
    """By step, where its draw is kept: evenly after warm-up, or over each cycle's second half."""
    eligible: range | list[int] = range(dynamics.warmup_steps(steps), steps)
    if dynamics.cycles:
        eligible = [step for step in eligible if dynamics.phase(step, steps) >= 0.5] or [steps - 1]
    count = min(most, len(eligible))
    return {eligible[(slot + 1) * len(eligible) // count - 1]: slot for slot in range(count)}
