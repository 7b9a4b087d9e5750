"""The linear model of the SPIN paper's appendix E, with diagonal Hessians. It needs no run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spinbench.analysis.exhibit import COLOURS, GREY, Exhibit, legend_below, panels, series
from spinbench.analysis.study import Effort
from spinbench.reporting.statistics import Array

_WEIGHTS, _KEPT_SHARE, _DRAWS = 200, 0.3, 2000
_SIGMAS = np.logspace(-3, 2, 21)
_DISPLACEMENTS = (0.5, 2.0)


@dataclass(frozen=True)
class LinearModel:
    """One value per weight. The appendix calls the curvatures λ (test) and κ (training)."""

    test_curvature: Array
    training_curvature: Array
    optimal: Array
    dense: Array
    sparse: Array
    kept: Array

    def posterior(self, prior_mean: Array, prior_std: Array) -> tuple[Array, Array]:
        """Means and variances (equation 36)."""
        precision = self.training_curvature + prior_std**-2.0
        pull = self.training_curvature * self.dense + prior_mean * prior_std**-2.0
        return pull / precision, 1 / precision

    def pruned_prior_posterior(self, sigma: float) -> tuple[Array, Array]:
        return self.posterior(self.sparse, np.where(self.kept, sigma, 1.0))

    def excess_risk(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """Each weight's expected excess test error (equation 23)."""
        risk: Array = self.test_curvature * ((mean - self.optimal) ** 2 + variance) / 2
        return risk

    def risk(self, sigma: float) -> float:
        """Equation 21, summed."""
        return float(self.excess_risk(*self.pruned_prior_posterior(sigma)).sum())

    def limits(self) -> tuple[float, float]:
        """The risk as sigma goes to zero, and to infinity (equations 25 and 26)."""
        on_pruned = self.excess_risk(*self.pruned_prior_posterior(1.0))
        strong = self.excess_risk(self.sparse)
        weak = self.excess_risk(self.dense, 1 / self.training_curvature)
        return (
            float(np.where(self.kept, strong, on_pruned).sum()),
            float(np.where(self.kept, weak, on_pruned).sum()),
        )

    def slab_risk(self, slab_std: float = 1.0) -> float:
        """Under a spike-and-slab prior that is told the mask (equations 44 and 45)."""
        zero = np.zeros_like(self.dense)
        slab = self.excess_risk(*self.posterior(zero, zero + slab_std))
        return float(np.where(self.kept, slab, self.excess_risk(zero)).sum())

    def pruning_costs(self) -> Array:
        """Each weight's part of the rise ε in validation loss. Equation 30 wants none negative."""
        costs: Array = self.excess_risk(self.sparse) - self.excess_risk(self.dense)
        return costs

    def tolerable_cost(self) -> float:
        """The bound on ε in the theorem's condition (equation 31)."""
        return float((self.test_curvature / self.training_curvature)[self.kept].sum() / 2)

    def simulated_risk(self, sigma: float, draws: int, random: np.random.Generator) -> float:
        """The test error of draws, each the optimum under a perturbed prior and perturbed data."""
        std, curvature = np.where(self.kept, sigma, 1.0), self.training_curvature
        shape = (draws, len(std))
        data = self.dense + random.normal(size=shape) / np.sqrt(curvature)
        prior = self.sparse + random.normal(size=shape) * std
        weights = (curvature * data + prior / std**2) / (curvature + 1 / std**2)
        return float(self.excess_risk(weights).sum(1).mean())


def analyze(effort: Effort) -> Iterator[Exhibit]:
    base = example(effort.size or _WEIGHTS)
    yield _posteriors(displaced(base, _DISPLACEMENTS[1]))
    yield _risks(base, effort.samples or _DRAWS)
    yield _condition(base)


def example(count: int) -> LinearModel:
    """Three tenths of the weights matter. The rest are small, on flat directions, and pruned."""
    random = np.random.default_rng(0)
    kept = np.arange(count) < _KEPT_SHARE * count
    test_curvature = random.uniform(0.5, 2, count) * np.where(kept, 1, 0.01)
    training_curvature = 100 * test_curvature
    optimal = random.normal(size=count) * np.where(kept, 1, 0.02)
    dense = optimal + random.normal(size=count) / np.sqrt(training_curvature)
    return LinearModel(test_curvature, training_curvature, optimal, dense, dense * kept, kept)


def displaced(model: LinearModel, distance: float) -> LinearModel:
    """As if fine-tuning had moved each kept weight, by about `distance` sds of its likelihood."""
    noise = np.random.default_rng(1).normal(size=len(model.dense))
    moves = distance * noise / np.sqrt(model.training_curvature)
    return replace(model, sparse=(model.dense + moves) * model.kept)


def _posteriors(model: LinearModel) -> Exhibit:
    figure, (axis,) = panels("The exact posterior of one kept weight", 1, size=(4.6, 2.6))
    marks = {"optimal": model.optimal[0], "dense": model.dense[0], "fine-tuned": model.sparse[0]}
    grid = np.linspace(min(marks.values()) - 0.3, max(marks.values()) + 0.3, 600)
    numbers = []
    for index, sigma in enumerate((0.03, 0.1, 1.0)):
        mean, variance = (values[0] for values in model.pruned_prior_posterior(sigma))
        density = np.exp(-((grid - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        axis.plot(grid, density, **series(index, f"σ = {sigma:g}", len(grid)))
        numbers.append({"sigma": sigma, "mean": mean, "std": variance**0.5, **marks})
    for dashes, (name, value) in zip(("-", "--", ":"), marks.items(), strict=True):
        axis.axvline(value, color=GREY, linestyle=dashes, linewidth=0.9, label=f"{name} weight")
    axis.set(xlabel="Weight", ylabel="Density")
    legend_below(figure, axis)
    return Exhibit("theory-posterior", figure, numbers)


def _risks(base: LinearModel, draws: int) -> Exhibit:
    figure, axes = panels("Excess test error against σ", len(_DISPLACEMENTS), size=(3.5, 2.6))
    numbers: list[dict[str, Any]] = []
    for axis, distance in zip(axes, _DISPLACEMENTS, strict=True):
        model, random = displaced(base, distance), np.random.default_rng(2)
        exact = [model.risk(sigma) for sigma in _SIGMAS]
        simulated = [model.simulated_risk(sigma, draws, random) for sigma in _SIGMAS]
        strong, weak = model.limits()
        lines = {"strong-prior limit": strong, "weak-prior limit": weak}
        lines["spike and slab, told the mask"] = model.slab_risk()
        axis.plot(_SIGMAS, exact, color=COLOURS[0], label="SPIN, equation 21")
        axis.plot(_SIGMAS, simulated, "o", color=COLOURS[0], fillstyle="none", label="simulation")
        for index, (name, value) in enumerate(lines.items(), 1):
            dashes = ("--", ":", "-.")[index - 1]
            axis.axhline(value, color=COLOURS[index], linestyle=dashes, label=name)
        axis.set(title=f"Fine-tuning moves kept weights by {distance:g} sd", xscale="log")
        axis.set(xlabel="σ", ylabel="Expected excess test error")
        numbers += [
            {"displacement": distance, "sigma": sigma, "risk": risk, "simulated": drawn, **lines}
            for sigma, risk, drawn in zip(_SIGMAS, exact, simulated, strict=True)
        ]
    legend_below(figure, axes[0])
    return Exhibit("theory-risk", figure, numbers)


def _condition(base: LinearModel) -> Exhibit:
    figure, (axis,) = panels("When a narrow prior beats a wide one", 1, size=(4.6, 2.8))
    numbers = []
    for distance in np.linspace(0, 2, 21):
        model = displaced(base, distance)
        costs, (strong, weak) = model.pruning_costs(), model.limits()
        numbers.append(
            {
                "displacement": distance,
                "epsilon": costs.sum(),
                "epsilon_on_kept": costs[model.kept].sum(),
                "bound": model.tolerable_cost(),
                "no_cost_is_negative": bool((costs >= 0).all()),
                "strong_less_weak": strong - weak,
            }
        )
    gaps = [row["strong_less_weak"] for row in numbers]
    names = {"epsilon_on_kept": "ε over the kept weights", "epsilon": "ε over all weights"}
    for index, (key, name) in enumerate(names.items()):
        axis.plot([row[key] for row in numbers], gaps, **series(index, name))
    axis.axvline(
        base.tolerable_cost(), color=GREY, linestyle="--", label="the theorem's bound on ε"
    )
    axis.axhline(0, color=GREY, linewidth=0.6)
    axis.set(xlabel="ε, the loss that pruning adds", ylabel="Strong-prior less weak-prior error")
    legend_below(figure, axis)
    return Exhibit("theory-condition", figure, numbers)
