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
No chain takes it to be below the mean over chains: one that warmed up in a flat region would keep
steps too long for the stiff ones, and so visit those too seldom.

The chains move in `Coordinates`. In units of a scale of its own, a weight would get stiffer without
bound as that scale wanders, so its stiffness is estimated and frozen likewise. Shared scales are
held by their weights, and mix far better with the stiffness left at 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork, Coordinates
from spinbench_plugins.methods.samples import Samples

# The estimate starts high, so that the first steps are small, and has a floor for flat directions.
_FIRST_CURVATURE, _LEAST_CURVATURE = 1e6, 1e-4
# It remembers this share of the steps so far, and so forgets the way to equilibrium.
_MEMORY_SHARE, _SHORTEST_MEMORY = 0.1, 10
# A gradient is cut off at this many times its usual size. Otherwise one step into a region far
# stiffer than warm-up saw would throw a chain out for good. Short steps raise the limit to
# 1 / step size, so that its bias vanishes with theirs.
_LARGEST_GRADIENT = 10.0
_COOLING_FRICTION = 0.05
_STIFFNESS_UPDATES = 100
# A scale of fewer weights than this can have an infinite mean square, even given those weights.
_WEIGHTS_THAT_HOLD_A_SCALE = 2.5
# Above this many numbers a step is bound by arithmetic, and one chain at a time is as fast.
_MOST_NUMBERS_BATCHED = 20_000
_ADDED_IN_VERSION_3 = ("stiffness", "squared_slope")


@dataclass(frozen=True)
class Dynamics:
    """The settings of the chains. `observations` is the weight of a batch's mean NLL in U."""

    warmup_step_size: float
    step_size: float
    momentum: float
    temperature: float
    warmup_share: float
    cycles: int
    observations: float
    rows: int
    first_data_weight: float
    """The likelihood's weight at the start. Below 1, it frees the chains from their start."""

    def data_weight(self, progress: Tensor) -> Tensor:
        """From the share of all steps that is done. It reaches 1 halfway through warm-up."""
        to_go = (1 - progress * (2 / self.warmup_share)).clamp(min=0)
        return (to_go * math.log(self.first_data_weight)).exp()

    def forgetting(self, progress: Tensor, step: Tensor) -> Tensor:
        """The weight of this step in the estimates of curvature: 0 after warm-up."""
        memory = (_MEMORY_SHARE * step).clamp(min=_SHORTEST_MEMORY)
        return (progress - self.warmup_share < 0) / memory

    def temperature_at(self, progress: Tensor) -> Tensor:
        """Cold chains would be too slow to leave their start, so they cool from 1 only then."""
        to_go = (3 - progress * (4 / self.warmup_share)).clamp(0, 1)
        return self.temperature * (to_go * max(0.0, -math.log(self.temperature))).exp()

    def phase(self, progress: Tensor) -> Tensor:
        """From the share of all steps that is done, the share of its cycle. Warm-up is in none."""
        sampled = (progress - self.warmup_share).clamp(min=0) / (1 - self.warmup_share)
        return sampled * float(self.cycles) % 1


class Chains(Samples):
    """Several chains as they stand, a row for each, and the draws that they have kept so far."""

    position: Tensor
    velocity: Tensor
    squared_gradient: Tensor
    filled: Tensor
    squared_velocity: Tensor
    stiffness: Tensor
    squared_slope: Tensor
    """The likelihood's mean squared gradient along each weight, which `stiffness` follows."""

    def __init__(
        self, bnn: BayesianNetwork, chains: int, draws: int, temperature: float, noise_rows: float
    ) -> None:
        super().__init__(bnn, chains, draws, noise_rows)
        for name in ("position", "velocity", "squared_gradient"):
            self.register_buffer(name, torch.zeros_like(self.points[:, 0]))
        self.squared_gradient.fill_(_FIRST_CURVATURE * temperature)
        self.register_buffer("filled", torch.zeros((), dtype=torch.long))
        self.register_buffer("squared_velocity", torch.zeros(()))
        for name in _ADDED_IN_VERSION_3:
            self.register_buffer(name, torch.zeros_like(bnn.mean))
        self.register_load_state_dict_pre_hook(_fill_in_stiffness)  # type: ignore[no-untyped-call]
        self._noise_rows = noise_rows

    def coordinates(self) -> Coordinates:
        """Those of `position`."""
        return Coordinates(self.bnn, self.stiffness, self._noise_rows)

    def kept(self) -> Tensor:
        """During warm-up, the chains' present positions stand in."""
        if filled := int(self.filled):
            return self.points[:, :filled]
        return self.points_at(self.position, self.coordinates())[:, None]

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
    """What the training loop calls: `update` with each batch, and then `after_step`."""

    def __init__(self, chains: Chains, dynamics: Dynamics, example: tuple[Tensor, Tensor]) -> None:
        self._chains, self._dynamics = chains, dynamics
        self._coordinates = chains.coordinates()
        self._has_own_scale = _has_own_scale(self._coordinates, chains.position[0])
        self._estimates_stiffness = bool(self._has_own_scale.any())
        self._batched = self._can_batch(*example)

    def update(self, inputs: Tensor, targets: Tensor, step: Tensor, steps: int) -> Tensor:
        chains, coordinates, dynamics = self._chains, self._coordinates, self._dynamics
        points = chains.position[:, : chains.posterior.size]
        parts, progress = partial(self._parts, inputs, targets), step / float(steps)
        data_weight = dynamics.data_weight(progress)
        weights = torch.stack([data_weight, torch.ones_like(data_weight)])
        weights = weights * dynamics.observations
        differentiated = partial(_differentiated, weights=weights, apart=self._estimates_stiffness)
        if self._batched:
            values, *gradients = differentiated(torch.vmap(parts), points)
        else:
            each = [differentiated(parts, point) for point in points]
            values, *gradients = map(torch.stack, zip(*each, strict=True))
        forgetting = dynamics.forgetting(progress, step)
        if self._estimates_stiffness:
            found = coordinates.for_each(coordinates.stiffness_at, points, gradients[0]).mean(0)
            chains.squared_slope.lerp_(found / dynamics.temperature_at(progress), forgetting)
        self._move(sum(gradients[1:], gradients[0]), progress, forgetting)
        return values.mean(0)

    @torch.no_grad()
    def after_step(self, step: int, steps: int) -> None:
        chains, coordinates = self._chains, self._coordinates
        warmup = self._dynamics.warmup_share * steps
        is_due = step < warmup and step % math.ceil(warmup / _STIFFNESS_UPDATES) == 0
        if is_due and self._estimates_stiffness:
            stiffness = coordinates.over_alike_units(chains.squared_slope) * self._has_own_scale
            restiffened = partial(coordinates.restiffened, stiffness)
            chains.position.copy_(coordinates.for_each(restiffened, chains.position))
            chains.stiffness.copy_(stiffness)
        slot = _slots(self._dynamics, steps, chains.points.shape[1]).get(step)
        if slot is not None:
            chains.points[:, slot] = chains.points_at(chains.position, coordinates)
            chains.filled.fill_(slot + 1)
            chains.squared_velocity += chains.velocity[:, : chains.posterior.size].square().mean()

    def _parts(self, inputs: Tensor, targets: Tensor, point: Tensor) -> Tensor:
        """U per observation, in two parts: the likelihood's and the prior's."""
        posterior, dynamics = self._coordinates, self._dynamics
        nll, on_outputs = posterior.batch_terms(point, inputs, targets)
        log_prior = posterior.log_prior(point) + dynamics.rows * on_outputs
        if dynamics.temperature != 1:
            # Tempering the change of coordinates would make the target depend on the stiffness.
            change = posterior.log_volume(point) - self._chains.posterior.log_volume(point)
            log_prior = log_prior + (dynamics.temperature - 1) * change
        return torch.stack([nll, log_prior.to(nll.dtype) / -dynamics.observations])

    def _move(self, gradient: Tensor, progress: Tensor, forgetting: Tensor) -> None:
        chains, dynamics, size = self._chains, self._dynamics, gradient.shape[1]
        position, velocity = chains.position[:, :size], chains.velocity[:, :size]
        squared, temperature = chains.squared_gradient[:, :size], dynamics.temperature_at(progress)
        at_final_temperature = gradient.square() * (dynamics.temperature / temperature)
        squared.lerp_(at_final_temperature + _LEAST_CURVATURE * dynamics.temperature, forgetting)

        # h is length times unit.
        cycle = (1 + torch.cos(math.pi * dynamics.phase(progress))) / 2
        step_size = torch.where(
            forgetting > 0, dynamics.warmup_step_size, cycle * dynamics.step_size
        )
        length = step_size * math.sqrt(dynamics.temperature)
        unit = squared.maximum(squared.mean(0)).rsqrt_()
        largest = max(_LARGEST_GRADIENT, 1 / dynamics.step_size)
        is_cut_off = gradient.mul_(unit).abs() > largest
        velocity.sub_(gradient.clamp_(-largest, largest).mul_(length))
        # In warm-up there is more friction, so that chains settle sooner.
        friction = forgetting.clamp(min=1 - dynamics.momentum)
        if dynamics.temperature < 1:
            is_cooling = (progress / dynamics.warmup_share - 0.75).abs() < 0.25
            friction = friction.clamp(min=is_cooling * _COOLING_FRICTION)
        # Steps that are too long for a place would heat the chain. Friction changes no equilibrium.
        momentum = (1 - friction) * ~is_cut_off
        spread = ((1 - momentum.square()) * temperature).sqrt()
        before = velocity.clone()
        velocity.mul_(momentum).add_(torch.randn_like(gradient).mul_(spread))
        position.addcmul_(unit.mul_(length / 2), before.add_(velocity))

    def _can_batch(self, inputs: Tensor, targets: Tensor) -> bool:
        """Whether to compute all the chains at once."""
        chains = self._chains
        is_large = chains.posterior.size > _MOST_NUMBERS_BATCHED
        if is_large or len(chains.position) == 1 or chains.normalizing_layers():
            return False
        points = chains.eval().position[:, : chains.posterior.size]
        try:
            _differentiated(torch.vmap(partial(self._parts, inputs, targets)), points, 1.0, False)
        except (RuntimeError, ValueError):
            # A model or a prior that branches on values.
            return False
        return True


def _differentiated(
    parts: Callable[[Tensor], Tensor], at: Tensor, weights: Tensor | float, apart: bool
) -> tuple[Tensor, ...]:
    """The parts, and then the gradient of their weighted sum, or if `apart`, that of each."""
    at = at.detach().requires_grad_()
    values = parts(at)
    terms = (values * weights).unbind(-1) if apart else [values * weights]
    gradients = [torch.autograd.grad(term.sum(), at, retain_graph=apart)[0] for term in terms]
    return values.detach(), *gradients


def _has_own_scale(coordinates: Coordinates, point: Tensor) -> Tensor:
    """For each weight, whether some hyperparameter scales it and at most one other."""
    point = point.detach().clone().requires_grad_()
    volume = coordinates.log_volume(point)
    if not volume.requires_grad:
        return torch.zeros_like(coordinates.stiffness, dtype=torch.bool)
    is_local = torch.autograd.grad(volume, point)[0].abs() < _WEIGHTS_THAT_HOLD_A_SCALE
    before, after = (
        coordinates.frame(coordinates.state(at))[1] for at in (point, point + is_local)
    )
    return cast(Tensor, before != after)


def _fill_in_stiffness(chains: Chains, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in _ADDED_IN_VERSION_3:
        stored.setdefault(prefix + name, chains.get_buffer(name))


@cache
def _slots(dynamics: Dynamics, steps: int, most: int) -> dict[int, int]:
    """By step, where its draw is kept: evenly after warm-up, or over each cycle's second half."""
    progress = torch.arange(steps) / steps
    is_eligible = progress >= dynamics.warmup_share
    if dynamics.cycles:
        is_eligible &= dynamics.phase(progress) >= 0.5
    eligible = is_eligible.nonzero()[:, 0].tolist() or [steps - 1]
    count = min(most, len(eligible))
    return {eligible[(slot + 1) * len(eligible) // count - 1]: slot for slot in range(count)}
