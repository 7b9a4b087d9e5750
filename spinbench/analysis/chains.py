"""A sampler's chains, on the predictions that mixed worst and on the learned scales."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spinbench.analysis.exhibit import GREY, Exhibit, panels, plain
from spinbench.analysis.study import NotApplicableError, Study
from spinbench.hashing import digest
from spinbench.metrics.draws import mixing_of
from spinbench.runner.loading import SavedRow
from spinbench.store.files import slug

_ROWS, _WORST, _MOST_SCALES, _BINS = 100, 3, 4, 10
_CAPTION = (
    "Left: each chain's draws in order. Chains that have mixed overlap, and none drifts. Right: "
    "where each chain's draws rank among all the draws. Mixed chains lie near the dashed line."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    sampled = [subject for subject in study.first_seed if "r_hat" in subject.row.metrics]
    modules = {subject: subject.fitted().module for subject in sampled}
    modules = {subject: module for subject, module in modules.items() if hasattr(module, "kept")}
    if not modules:
        raise NotApplicableError("it needs an entry that a built-in sampler has fitted")
    for subject, module in modules.items():
        traces = _traces(subject, module, study.effort.size or _ROWS)
        title = f"{study.seed_title}: {subject.label}"
        figure, axes = panels(title, 2 * len(traces), 2, (3.8, 1.5), width_ratios=(2, 1))
        for (name, draws), line, ranks in zip(traces.items(), axes[::2], axes[1::2], strict=True):
            _draw(line, ranks, name, draws)
        axes[-2].set_xlabel("Kept draw (a colour for each chain)")
        axes[-1].set_xlabel("Rank among all draws, in %")
        numbers = [
            {"label": subject.label, "of": name, "chain": chain, "draw": draw, "value": value}
            for name, draws in traces.items()
            for (chain, draw), value in np.ndenumerate(draws)
        ]
        name = f"chains-{slug(subject.label, 40)}-{digest(subject.label)[:4]}"
        yield Exhibit(name, figure, numbers, _CAPTION)


def _traces(subject: SavedRow, module: Any, rows: int) -> dict[str, NDArray[Any]]:
    """By title, `(chains, draws)`."""
    inputs = np.asarray(subject.split("validation").inputs[:rows])
    values = module.predictions(torch.from_numpy(inputs).to(subject.device), subject.info)
    traces = {}
    for index in np.argsort(-mixing_of(values)[0])[:_WORST]:
        name = f"Class probability {index + 1}"
        if subject.info.kind == "regression":
            name = "Noise sd" if index == len(inputs) else f"Mean on validation row {index + 1}"
        traces[name] = values[..., index].numpy()
    scales = [
        [module.bnn.learned_scales(module.posterior.state(point)) for point in chain]
        for chain in module.kept()
    ]
    for name in list(scales[0][0])[:_MOST_SCALES]:
        title = f"Log scale of {name.removeprefix('model.')}"
        traces[title] = np.log([[draw[name] for draw in chain] for chain in scales])
    return traces


def _draw(line: Any, ranks: Any, name: str, draws: NDArray[Any]) -> None:
    (r_hat,), (ess,) = mixing_of(torch.tensor(draws)[..., None])
    line.set_title(plain(f"{name}: R-hat {r_hat:.2f}, {ess:.0f} effective draws", 70), loc="left")
    percents = 100 * (draws.ravel().argsort().argsort().reshape(draws.shape) + 0.5) / draws.size
    for chain, percent in zip(draws, percents, strict=True):
        (drawn,) = line.plot(chain, linewidth=0.5, alpha=0.8)
        counts, edges = np.histogram(percent, _BINS, (0, 100))
        ranks.stairs(counts, edges, baseline=None, color=drawn.get_color())
    ranks.axhline(draws.shape[1] / _BINS, color=GREY, linestyle="--")
    ranks.set(ylim=(0, None), ylabel="Draws")
