"""The test NLL over random planes through the weights (appendix D.3; Li et al., 2018)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn

from spinbench.analysis.exhibit import SCALE, Exhibit, panels, plain
from spinbench.analysis.study import NotApplicableError, Study, progress
from spinbench.bayes.layout import by_unit, find_sites
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TaskNetwork
from spinbench.runner.loading import SavedRow
from spinbench.training.prediction import Predictor

_ROWS, _DRAWS = 256, 20


@dataclass(frozen=True)
class _Surface:
    """A module whose weights are moved, and how to predict with it after each move."""

    label: str
    subject: SavedRow
    module: nn.Module
    predictor: Callable[[], Predictor]


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification", "regression")
    surfaces, effort = _surfaces(study), study.effort
    steps = np.linspace(-1, 1, effort.grid | 1)
    heights = {surface.label: _heights(surface, steps, study) for surface in surfaces}
    numbers = [
        {"label": label, "plane": plane, "x": steps[i], "y": steps[j], "nll": nll}
        for label, values in heights.items()
        for (plane, i, j), nll in np.ndenumerate(values)
    ]
    means = {label: values.mean(0) for label, values in heights.items()}
    everything = np.concatenate(list(means.values()))
    levels = MaxNLocator(14).tick_values(everything.min(), everything.max())
    title = f"{study.seed_title}: test NLL, mean of {effort.planes} planes"
    columns, (x, y) = 2 if len(means) < 7 else 4, np.meshgrid(steps, steps, indexing="ij")

    flat, axes = panels(title, len(means), columns, (3.1, 2.8))
    for axis, (label, mean) in zip(axes, means.items(), strict=True):
        filled = axis.contourf(x, y, mean, levels, cmap=SCALE)
        axis.contour(x, y, mean, levels, colors="white", linewidths=0.3)
        axis.plot(0, 0, "+", color="white")
        center = mean[len(steps) // 2, len(steps) // 2]
        axis.set(title=f"{plain(label)}\n{center:.3f} at the centre", aspect="equal")
        axis.set(xlabel="Direction 1", ylabel="Direction 2", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    flat.colorbar(filled, ax=axes, label="NLL", shrink=0.8)
    yield Exhibit("landscape", flat, numbers)

    solid, axes = panels(title, len(means), columns, (3.3, 2.9), subplot_kw={"projection": "3d"})
    for axis, (label, mean) in zip(axes, means.items(), strict=True):
        axis.plot_surface(x, y, mean, cmap=SCALE, vmin=levels[0], vmax=levels[-1], linewidth=0)
        axis.set(title=plain(label), zlabel="NLL", zlim=(levels[0], levels[-1]))
        axis.set(xlabel="Direction 1", ylabel="Direction 2", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        axis.set_box_aspect(None, zoom=0.85)
    yield Exhibit("landscape-3d", solid, numbers)


def _surfaces(study: Study) -> list[_Surface]:
    """The posteriors that were built on pruned networks, each after its network.

    Where there are none, every entry that is one network or a posterior over one.
    """
    fits = [(subject, subject.fitted()) for subject in study.first_seed]
    usable = [(s, fit) for s, fit in fits if isinstance(fit.module, BayesianNetwork | TaskNetwork)]
    if not usable:
        raise NotApplicableError("it needs one network, or a variational posterior over one")
    paired = [
        (subject, fit)
        for subject, fit in usable
        if "pruned" in subject.parents and isinstance(fit.module, BayesianNetwork)
    ]
    surfaces = []
    for subject, fit in paired or usable:
        if paired:
            sparse, label = subject.parent_network("pruned"), f"pruned network of {subject.label}"
            surfaces.append(
                _Surface(label, subject, sparse, partial(subject.context.predictor, sparse))
            )
        predictor = partial(fit.predictor, study.effort.samples or _DRAWS)
        surfaces.append(_Surface(subject.label, subject, fit.module, predictor))
    return surfaces


def _heights(surface: _Surface, steps: Any, study: Study) -> Any:
    subject, effort = surface.subject, study.effort
    test = subject.split("test", effort.size or _ROWS)
    weights = _movable_weights(surface.module)
    centers = [weight.clone() for _, weight in weights]
    planes = [
        [filter_normalized(weights, seed=2 * plane + axis) for axis in range(2)]
        for plane in range(effort.planes)
    ]
    heights = np.empty((effort.planes, len(steps), len(steps)))
    for plane, i, j in progress(list(product(*map(range, heights.shape))), "landscape"):
        for (_, weight), center, first, second in zip(
            weights, centers, *planes[plane], strict=True
        ):
            weight.copy_(center + float(steps[i]) * first + float(steps[j]) * second)
        draws = subject.draws_on(surface.predictor(), test)
        average = subject.listed.settings.evaluate.average
        heights[plane, i, j] = subject.context.likelihood.nll(draws, average)
    return heights


def _movable_weights(module: nn.Module) -> list[tuple[nn.Module, Tensor]]:
    """Each layer with a view of its weight, or of its posterior mean. Biases stay."""
    network: nn.Module = module
    values: dict[str, Tensor] = dict(module.named_parameters())
    if isinstance(module, BayesianNetwork):
        means = {each.name: module.mean[each.slice].view(each.shape) for each in module.tensors()}
        network, values = module.mean_network(), dict(module.network.named_parameters()) | means
    return [
        (network.get_submodule(site.name.rpartition(".")[0]), values[site.name].detach())
        for site in find_sites(network)
        if not site.is_bias
    ]


def filter_normalized(weights: list[tuple[nn.Module, Tensor]], seed: int) -> list[Tensor]:
    """A random direction, the same for a seed, in which each filter has its weights' norm."""
    generator, direction = torch.Generator().manual_seed(seed), []
    for layer, weight in weights:
        places = by_unit(layer, torch.arange(weight.numel()).view(weight.shape))
        noise = torch.randn(places.shape, generator=generator)
        norms = by_unit(layer, weight.cpu()).norm(dim=1, keepdim=True)
        scaled = torch.empty(weight.numel())
        scaled[places] = noise * norms / noise.norm(dim=1, keepdim=True)
        direction.append(scaled.view(weight.shape).to(weight.device))
    return direction
