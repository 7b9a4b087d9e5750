"""Hidden units that inference has switched off, and what that does to predictions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.analysis.exhibit import CONTRASTS, GREY, Exhibit, legend_below, panels, plain
from spinbench.analysis.study import NotApplicableError, Study, progress
from spinbench.analysis.weights import LayerWeights, layers_of
from spinbench.bayes.layout import assign
from spinbench.bayes.network import BayesianNetwork
from spinbench.runner.loading import SavedRow

_DRAWS, _POINTS = 500, 200
_ACTIVE_CAPTION = (
    "The share of hidden units that the fit still uses. A unit is active if the standard deviation "
    "of one of its input weights differs from the prior's by over 20 %. A low share means that "
    "inference has switched most units off, which is called overpruning."
)
_UNITS_CAPTION = (
    "For each unit of the last hidden layer, the input and the output weight whose mean lies the "
    "most standard deviations (sd) from zero. A unit that is off has input weights as wide as the "
    "prior, and output weights held at zero."
)
_BANDS_CAPTION = (
    "The prediction along the one input. The dark band is the uncertainty about the function, and "
    "the pale one adds the observation noise. About 95 % of new rows should fall in the pale band."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    counted = [s for s in study.subjects if s.row.metrics.get("active_share") is not None]
    info = study.subjects[0].info
    is_curve = info.kind == "regression" and info.input_shape == (1,)
    if not (counted or is_curve):
        raise NotApplicableError(
            "it needs a mean-field fit, with hidden units, under a zero-mean Gaussian prior"
        )
    if counted:
        yield _active_shares(study, counted)
    units = {s.label: _last_hidden(s) for s in study.first_seed if s in counted}
    if units := {label: found for label, found in units.items() if found}:
        yield _units(study.seed_title, units)
    if is_curve:
        yield _bands(study)


def _active_shares(study: Study, subjects: Sequence[SavedRow]) -> Exhibit:
    numbers: list[dict[str, Any]] = [
        {"label": subject.label, "seed": subject.row.seed, "layer": layer or "all", "share": share}
        for subject in subjects
        for key, share in subject.row.metrics.items()
        for name, _, layer in [key.partition("/")]
        if name == "active_share"
    ]
    if len({row["layer"] for row in numbers}) == 2:
        numbers = [row for row in numbers if row["layer"] == "all"]
    labels = list(dict.fromkeys(subject.label for subject in subjects))
    layers = list(dict.fromkeys(row["layer"] for row in numbers))
    size = (max(3.2, 0.22 * len(layers)), 2.3)
    figure, axes = panels(study.title, len(labels), size=size, sharey=True)
    for axis, label in zip(axes, labels, strict=True):
        colour = study.look(label)["color"]
        for place, layer in enumerate(layers):
            shares = [r["share"] for r in numbers if (r["label"], r["layer"]) == (label, layer)]
            if shares:
                axis.bar(place, np.mean(shares), 0.7, color=colour, alpha=0.45 if place else 0.75)
                spread = np.linspace(-0.25, 0.25, len(shares) + 2)[1:-1]
                axis.plot(place + spread, shares, "o", color="black", markersize=2.5)
        axis.set_xticks(range(len(layers)), ["all", *map(str, range(1, len(layers)))])
        axis.set(title=plain(label), ylim=(0, 1.04), xlabel="Hidden layer (dots: seeds)")
    axes[0].set_ylabel("Share of units that are active")
    return Exhibit("overpruning-active", figure, numbers, _ACTIVE_CAPTION)


def _last_hidden(subject: SavedRow) -> list[dict[str, Any]]:
    """Each unit of the last hidden layer, if the output layer reads those units one by one."""
    fitted = subject.fitted()
    module = fitted.module
    if not isinstance(module, BayesianNetwork):
        return []
    name, active = list(module.active_units().items())[-1]
    *_, hidden, output = layers_of(subject, fitted)
    if name != f"model.{hidden.name}.weight" or not output.std.any():
        return []
    if not len(active) == len(hidden.mean) == output.mean.shape[1]:
        return []
    sides = {"input": _by_unit(hidden, 0), "output": _by_unit(output, 1)}
    rows = [
        {
            "unit": unit,
            "active": bool(active[unit]),
            **{
                f"{side}_{key}": float(v[unit])
                for side, by in sides.items()
                for key, v in by.items()
            },
            "prior_std": module.prior.centered_std(),
        }
        for unit in range(len(active))
    ]
    return sorted(rows, key=lambda row: (not row["active"], row["input_std"]))


def _by_unit(layer: LayerWeights, axis: int) -> dict[str, Tensor]:
    """Of each unit's weights, the one whose mean lies the most sds from zero."""
    mean, std = (values.movedim(axis, 0).flatten(1) for values in (layer.mean, layer.std))
    clearest = (mean.abs() / std).argmax(1, keepdim=True)
    return {"mean": mean.gather(1, clearest)[:, 0], "std": std.gather(1, clearest)[:, 0]}


def _units(title: str, entries: Mapping[str, list[dict[str, Any]]]) -> Exhibit:
    figure, axes = panels(title, 2 * len(entries), 2, (3.8, 2.4))
    for index, (label, rows) in enumerate(entries.items()):
        active, reach = np.array([row["active"] for row in rows]), 2 * rows[0]["prior_std"]
        for axis, side in zip(axes[2 * index :], ("input", "output"), strict=False):
            mean, std = (
                np.array([row[f"{side}_{key}"] for row in rows]) for key in ("mean", "std")
            )
            axis.axhspan(-reach, reach, color=GREY, alpha=0.13, lw=0, label="prior, ± 2 sd")
            for colour, name, chosen in (
                (CONTRASTS[0], "active", active),
                (CONTRASTS[1], "off", ~active),
            ):
                look = {"fmt": "o", "markersize": 2, "elinewidth": 0.8, "color": colour}
                places = np.flatnonzero(chosen) + 1
                axis.errorbar(
                    places, mean[chosen], 2 * std[chosen], label=f"{name}, ± 2 sd", **look
                )
            axis.set(xlabel="Unit of the last hidden layer", ylabel=f"Its clearest {side} weight")
            axis.set_title(f"{plain(label)}: {active.sum()} of {len(rows)} active")
    legend_below(figure, axes[0])
    numbers = [{"label": label, **row} for label, rows in entries.items() for row in rows]
    return Exhibit("overpruning-units", figure, numbers, _UNITS_CAPTION)


def _bands(study: Study) -> Exhibit:
    subjects = [s for s in study.first_seed if s.row.method != "dense"] or study.first_seed
    train = subjects[0].split("train")
    seen = np.concatenate([train.inputs, subjects[0].split("test").inputs])
    x = np.linspace(np.nanmin(seen), np.nanmax(seen), _POINTS, dtype=seen.dtype)
    truth = _true_function(subjects[0], x)
    figure, axes = panels(study.seed_title, len(subjects), 3, (3.6, 2.6), sharey=True)
    numbers: list[dict[str, Any]] = []
    for axis, subject in zip(axes, progress(subjects, "predictive bands"), strict=True):
        predictor = subject.fitted().predictor(study.effort.samples or _DRAWS)
        means, noise = subject.outputs(predictor, x[:, None]).double().unbind(-1)
        center, spread = means.mean(0), means.std(0, correction=0)
        total = (spread.square() + noise.square().mean(0)).sqrt()
        for std, alpha, name in ((total, 0.15, "with noise, ± 2 sd"), (spread, 0.3, "± 2 sd")):
            low, high = center - 2 * std, center + 2 * std
            axis.fill_between(x, low, high, color=CONTRASTS[0], alpha=alpha, lw=0, label=name)
        axis.plot(x, center, color=CONTRASTS[0], label="posterior mean")
        if truth is not None:
            axis.plot(x, truth, color=CONTRASTS[1], linestyle="--", label="true function")
        axis.plot(
            train.inputs, train.targets, "o", color="black", markersize=2, label="training rows"
        )
        axis.set(title=plain(subject.label), xlabel="Input", ylabel="Target")
        columns: dict[str, Any] = {
            "x": x,
            "mean": center,
            "function_std": spread,
            "total_std": total,
        }
        columns |= {} if truth is None else {"true": truth}
        numbers += [
            {"label": subject.label, **{key: float(v[point]) for key, v in columns.items()}}
            for point in range(_POINTS)
        ]
    legend_below(figure, axes[0])
    return Exhibit("overpruning-bands", figure, numbers, _BANDS_CAPTION)


def _true_function(subject: SavedRow, x: Any) -> Tensor | None:
    weights = subject.context.task.generating_weights()
    if weights is None:
        return None
    network = subject.context.fresh_network()
    assign(network, torch.tensor(weights))
    predictor = subject.context.predictor(network.to(subject.device))
    return subject.outputs(predictor, x[:, None])[0, :, 0]
