import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import (
    BayesianNetwork,
    Coordinates,
    FitSettings,
    FitSetup,
    InputError,
    Method,
    Trainer,
    converged,
)
from spinbench_plugins.methods.hamiltonian import (
    STEPS_PER_CALL,
    Adaptation,
    Integrator,
    Transition,
    evaluated,
    forgetting,
    gradients_in,
    leapfrog,
    transition,
)
from spinbench_plugins.methods.samples import ROWS_WATCHED, Samples, check_sampling
from spinbench_plugins.methods.variational import noise_from_cpu, require_at_most

_WARMUP_SHARE = 0.3
# Warm-up begins as if there were only this many rows, and has them all after this share of it.
_FIRST_OBSERVATIONS, _RISING_SHARE = 10, 0.4
_START_STD = 0.3
# From much further out in a narrow prior, a chain would not arrive within its warm-up.
_FARTHEST_NATS, _MOST_HALVINGS = 200, 25
_MOST_SCALE_STEPS = 8
_SHORTER_STEP = 0.7


class Hmc(Method):
    """Hamiltonian Monte Carlo on the whole training set, with a Metropolis test.

    Each chain makes `per_epoch` transitions for each of `fit.epochs`, of up to 2^`max_tree_depth`
    leapfrog steps. Chains that have not converged run as long again, up to `doublings` times.
    """

    version = "2"
    reads = ("epochs", "start", "kl", "kl_weight", "layers", "noise_rows")
    fits_output_terms = True
    runs_on_features = True

    chains: Annotated[int, Field(gt=0, le=1000)] = 8
    per_epoch: Annotated[int, Field(ge=8, le=100_000)] = 20
    max_tree_depth: Annotated[int, Field(gt=0, le=20)] = 7
    max_weights: PositiveInt = 10_000
    doublings: Annotated[int, Field(ge=0, le=10)] = 2

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"fit": {"kl": "sum"}, "evaluate": {"samples": 800}}

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def check_setup(self, setup: FitSetup) -> None:
        bnn = check_sampling(setup)
        require_at_most(self.max_weights, bnn, "each draw takes many passes over all the data")

    def build(self, setup: FitSetup) -> nn.Module:
        prior, settings = setup.prior, setup.settings
        assert prior is not None
        bnn = BayesianNetwork(
            setup.network("fresh" if settings.start == "random" else "dense"),
            prior,
            reference=setup.network(prior.needs) if prior.needs else None,
            layers=settings.layers,
        )
        return HmcChains(bnn, self.chains, 2**self.max_tree_depth)

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        chains = cast(HmcChains, module).eval()
        chains.start()
        sampler, inputs = (
            _Sampler(self, chains, setup.settings, trainer),
            trainer.validation_inputs(ROWS_WATCHED),
        )
        for doubling in range(self.doublings + 1):
            trainer.train(chains, epoch=partial(sampler.epoch, doubling))
            chains.diagnostics = {**chains.mixing(inputs, setup.data), **chains.counted()}
            if converged(chains.diagnostics):
                break

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        return cast(HmcChains, module).draws(count)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return cast(HmcChains, module).report()


class HmcChains(Samples):
    """The chains as they stand, in `coordinates`, and the draws that they have kept so far."""

    position: Tensor
    stiffness: Tensor
    counts: Tensor

    def __init__(self, bnn: BayesianNetwork, chains: int, longest: int) -> None:
        super().__init__(bnn, chains, 0)
        numbers = self.posterior.size
        self.register_buffer("position", bnn.mean.new_zeros(chains, numbers))
        self.register_buffer("stiffness", torch.zeros_like(bnn.mean))
        # Gradients, transitions after warm-up, and those of them that diverged.
        self.register_buffer("counts", torch.zeros(3, dtype=torch.long))
        self.adaptation = Adaptation(chains, numbers, longest)
        self.scale_adaptation = Adaptation(chains, numbers, _MOST_SCALE_STEPS)
        self.register_load_state_dict_pre_hook(_make_room_for_draws)  # type: ignore[no-untyped-call]

    @torch.no_grad()
    def start(self) -> None:
        """Each chain by itself: near zero, or for a prior from a trained network, at a draw."""
        bnn, chains = self.bnn, len(self.position)
        points, starts = [], []
        for _ in range(chains):
            point = self.posterior.point_at(bnn.mean)
            points.append(point + _START_STD * noise_from_cpu(point))
            starts.append(_START_STD * noise_from_cpu(bnn.mean))
        is_drawable = bnn.prior.needs or not bnn.prior_traits().hyperparameters
        drawn = _prior_draws(bnn, chains) if is_drawable else None
        coordinates, factorizes = Coordinates(bnn, self.stiffness), bnn.prior_traits().factorizes
        log_prob = bnn.prior.log_prob if factorizes else bnn.prior.joint_log_prob
        farthest = _FARTHEST_NATS * (1 if factorizes else len(bnn.mean))
        for number, (point, weights) in enumerate(zip(points, starts, strict=True)):
            anchor = drawn[number] if drawn else torch.zeros_like(weights)
            weights = anchor if drawn and bnn.prior.needs else weights
            density = partial(log_prob, state=self.posterior.state(point))
            for _ in range(_MOST_HALVINGS):
                is_far = density(weights) < density(anchor) - farthest
                if not is_far.any():
                    break
                weights = torch.where(is_far, (weights + anchor) / 2, weights)
            self.position[number] = coordinates.point_at(weights, point)

    def counted(self) -> dict[str, float]:
        gradients, transitions, divergences = self.counts.tolist()
        share = divergences / max(1, transitions)
        return {"divergences": divergences, "divergent_share": share, "gradients": gradients}

    def shorten_diverging_steps(self) -> None:
        """A longer run alone would diverge just as often. The count then starts anew."""
        if not converged(self.counted()):
            self.adaptation.log_step.add_(math.log(_SHORTER_STEP))
            self.counts[1:] = 0

    def keep(self, positions: Tensor, coordinates: Coordinates, most: int) -> None:
        """Add `(chains, draws, numbers)` in those coordinates. The oldest draws make room."""
        points = self.points_at(positions.flatten(0, 1), coordinates).view_as(positions)
        points = F.pad(points, (0, self.points.shape[2] - points.shape[2]))
        self.points = torch.cat([self.points, points], 1)[:, -most:].contiguous()


class _Sampler:
    """The transitions of one fit."""

    def __init__(
        self, method: Hmc, chains: HmcChains, settings: FitSettings, trainer: Trainer
    ) -> None:
        self._chains, self._per_epoch, self._epochs = chains, method.per_epoch, settings.epochs
        self._warmup = round(_WARMUP_SHARE * method.per_epoch * settings.epochs)
        compiles = trainer.compiles(method.per_epoch * settings.epochs * 2**method.max_tree_depth)
        self._target = _Target(chains, trainer, settings, compiles)
        self._integrate: Integrator = partial(leapfrog, self._target)
        if compiles:
            examples = [chains.position.expand(4, -1, -1), torch.zeros_like(chains.position)]
            self._integrate = trainer.compiled(self._integrate, examples)
        self._is_scale = torch.zeros_like(chains.position[0])
        self._is_scale[self._target.coordinates.hyperparameters] = 1
        self._is_hierarchical = bool(self._is_scale.any())

    def epoch(self, doubling: int, number: int) -> tuple[float, float]:
        """After a doubling, the draws lie twice as far apart, and are just as many."""
        chains, total = self._chains, self._per_epoch * self._epochs
        if doubling and not number:
            chains.points = chains.points.flip(1)[:, ::2].flip(1)
            chains.shorten_diverging_steps()
        count, kept = self._per_epoch * 2 ** max(0, doubling - 1), []
        first = number * count + (total * 2 ** (doubling - 1) if doubling else 0)
        for index in range(first, first + count):
            self._transition(index)
            if index >= self._warmup and (index + 1) % 2**doubling == 0:
                kept.append(chains.position.clone())
        if first <= self._warmup:
            # So far, the latest position has stood in for the draws.
            chains.points = chains.points[:, :0]
            kept = kept or [chains.position]
        chains.keep(torch.stack(kept, 1), self._target.coordinates, total - self._warmup)
        return self._target.losses(chains.position)

    def _transition(self, number: int) -> None:
        chains, adaptation = self._chains, self._chains.adaptation
        risen = number / max(1.0, _RISING_SHARE * self._warmup)
        self._target.weigh_data(risen)
        units, step, calls = adaptation.units(), adaptation.step(), adaptation.calls()
        if risen < 1:
            # Under so few rows the scales would stray, and chains freeze where all units saturate.
            units = units * (1 - self._is_scale)
        last = transition(self._integrate, chains.position, units, step, calls)
        chains.position.copy_(last.position)
        chains.counts[0] += len(last.position) * gradients_in(calls)
        if number < self._warmup:
            self._adapt(last, number)
        else:
            chains.counts[1] += len(last.position)
            chains.counts[2] += last.diverged.sum()
        if self._is_hierarchical and risen >= 1:
            self._move_scales(number)

    def _move_scales(self, number: int) -> None:
        """A short trajectory of the hyperparameters alone, in which they take their weights along.

        It is quick where the main one is slow: for the scale of many weights, which the data hold
        each by itself, but which may all grow together.
        """
        chains, adaptation = self._chains, self._chains.scale_adaptation
        stiffness = chains.stiffness.clone()
        self._set_stiffness(torch.zeros_like(stiffness))
        units, step, calls = adaptation.units(), adaptation.step(), adaptation.calls()
        last = transition(self._integrate, chains.position, units * self._is_scale, step, calls)
        chains.position.copy_(last.position)
        chains.counts[0] += len(last.position) * gradients_in(calls)
        self._set_stiffness(stiffness)
        if number < self._warmup:
            first = math.ceil(max(1.0, _RISING_SHARE * self._warmup))
            adaptation.update(
                last, last.slope.square().mean(0), number - first, self._warmup - first
            )

    def _set_stiffness(self, stiffness: Tensor) -> None:
        """It changes the coordinates, and leaves the weights as they are."""
        chains, coordinates = self._chains, self._target.coordinates
        moved = coordinates.for_each(partial(coordinates.restiffened, stiffness), chains.position)
        chains.position.copy_(moved)
        chains.stiffness.copy_(stiffness)

    def _adapt(self, last: Transition, number: int) -> None:
        """At equilibrium, the mean squared slope is the curvature."""
        chains, coordinates, position = self._chains, self._target.coordinates, last.position
        with self._target.without_data():
            of_prior = evaluated(self._integrate, position)[2]
        of_data = last.slope - of_prior
        chains.counts[0] += len(position) * STEPS_PER_CALL
        curvature = coordinates.over_alike_units(of_data.square().mean(0))
        chains.adaptation.update(last, curvature + of_prior.square().mean(0), number, self._warmup)
        if self._is_hierarchical:
            found = coordinates.for_each(coordinates.stiffness_at, position, of_data).mean(0)
            share = forgetting(number, self._warmup)
            self._set_stiffness(chains.stiffness.lerp(coordinates.over_alike_units(found), share))


class _Target:
    """The log posterior of each chain on all the training rows, which count by `data_weight`."""

    def __init__(
        self, chains: HmcChains, trainer: Trainer, settings: FitSettings, compiled: bool
    ) -> None:
        self.coordinates = Coordinates(chains.bnn, chains.stiffness, settings.noise_rows)
        self.data_weight = chains.stiffness.new_ones(())
        self._observations = trainer.observations / settings.kl_weight
        inputs, targets = next(trainer.batches(trainer.observations))
        self._parts = self.coordinates.on_all_rows(inputs, targets, compiled)

    def __call__(self, points: Tensor) -> Tensor:
        nll, log_prior = self._parts(points)
        return log_prior - self.data_weight * self._observations * nll.to(log_prior.dtype)

    def weigh_data(self, risen: float) -> None:
        first = min(1.0, _FIRST_OBSERVATIONS / self._observations)
        self.data_weight.fill_(first ** max(0.0, 1 - risen))

    @contextmanager
    def without_data(self) -> Iterator[None]:
        weight = self.data_weight.clone()
        self.data_weight.zero_()
        yield
        self.data_weight.copy_(weight)

    def losses(self, points: Tensor) -> tuple[float, float]:
        nll, log_prior = self._parts(points)
        return nll.mean().item(), -log_prior.mean().item() / self._observations


def _prior_draws(bnn: BayesianNetwork, count: int) -> list[Tensor] | None:
    try:
        return list(bnn.prior_weights(count))
    except InputError:
        return None


def _make_room_for_draws(
    chains: HmcChains, stored: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """The fits of version 1 hold only their draws, and three diagnostics."""
    chains.points = chains.points.new_empty(stored[f"{prefix}points"].shape)
    if stored.pop(f"{prefix}diagnostics", None) is not None:
        for name, value in chains.state_dict().items():
            stored.setdefault(prefix + name, value)
