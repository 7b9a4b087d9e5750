"""Appendix E, on a made-up linear model. It needs no run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spinbench.analysis.exhibit import COLOURS, GREY, Exhibit, legend_below, panels, series
from spinbench.analysis.linear_model import LinearModel
from spinbench.analysis.study import Effort

_WEIGHTS, _KEPT_SHARE, _DRAWS = 200, 0.3, 2000
_SIGMAS = np.logspace(-3, 2, 21)
_DISPLACEMENTS = (0.5, 2.0)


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
