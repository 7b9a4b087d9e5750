"""What each prior predicts before it has seen data, beside what its posterior predicts."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.analysis.exhibit import (
    CONTRASTS,
    GREY,
    Exhibit,
    legend_below,
    note_under_title,
    panels,
    plain,
)
from spinbench.analysis.study import NotApplicableError, Study, bayesian_part, progress
from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.errors import InputError
from spinbench.metrics.classification import uncertainty_scores
from spinbench.runner.loading import SavedRow
from spinbench.training.prediction import Predictor

_FUNCTIONS, _POINTS, _MARGIN = 12, 200, 0.25
_DRAWS, _ROWS, _ROWS_FOR_STATISTICS = 30, 200, 128
_QUANTILES = {"low": 0.05, "median": 0.5, "high": 0.95}
_SIDES = {"prior": CONTRASTS[1], "posterior": CONTRASTS[0]}
_MEASURES = {
    "function_std": "Sd of the prediction across draws",
    "confidence": "One draw's top probability",
    "mutual_information": "Disagreement between draws\n(mutual information, nats)",
}
_FUNCTIONS_CAPTION = (
    "Each line is the function of one network, whose weights are drawn from the prior (left) or "
    "from the posterior (right). The panels' scales differ: the training rows are the same in both."
)
_SPREAD_CAPTION = (
    "Predictions on test rows by networks drawn from each prior, and from its posterior. A point "
    "is the median over the rows, and a bar spans 5 % to 95 % of them."
)
_log = logging.getLogger("spinbench")

Outputs = dict[str, dict[str, Tensor]]
"""By entry and then by side, `(draws, rows, outputs)`."""


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification", "regression")
    subjects = [subject for subject in study.first_seed if subject.row.prior]
    if not subjects:
        raise NotApplicableError("it needs an entry with a prior")
    info = subjects[0].info
    has_one_feature = info.input_shape == (1,) and info.as_is != "int64"
    if has_one_feature:
        inputs, count = _line_of_inputs(subjects[0]), study.effort.samples or _FUNCTIONS
    else:
        inputs = subjects[0].split("test", study.effort.size or _ROWS).inputs
        count = study.effort.samples or _DRAWS

    outputs: Outputs = {}
    refusals = {}
    for subject in progress(subjects, "prior draws"):
        try:
            from_prior = subject.outputs(_prior_predictor(subject, count), inputs)
        except _NoDrawsError as reason:
            refusals[subject.label] = f"'{subject.label}' is left out: {str(reason).rstrip('.')}"
            continue
        from_posterior = subject.outputs(subject.fitted().predictor(count), inputs)
        outputs[subject.label] = {"prior": from_prior, "posterior": from_posterior}
    if not outputs:
        raise NotApplicableError(next(iter(refusals.values())))
    for refusal in refusals.values():
        _log.warning("%s.", refusal)

    exhibit = _functions(study, inputs, outputs) if has_one_feature else _spread(study, outputs)
    if informed := [s.label for s in subjects if s.row.data_dependent and s.label in outputs]:
        note_under_title(exhibit.figure, f"Built from the training data: {', '.join(informed)}")
    yield exhibit


class _NoDrawsError(InputError):
    """Weights cannot be drawn from an entry's prior. The message says why."""


def _prior_predictor(subject: SavedRow, count: int) -> Predictor:
    """What has no prior, such as the noise and BatchNorm's scales, stays as it was fitted."""
    fitted = subject.fitted()
    bnn = bayesian_part(fitted.module)
    if bnn is None:
        raise _NoDrawsError("its method keeps no BayesianNetwork to draw from")
    with torch.no_grad():
        # A method may have removed weights from the network.
        is_present = (bnn.sample_weights() != 0) | (bnn.mean_weights() != 0)

    def networks() -> Iterator[Callable[[Tensor], Tensor]]:
        try:
            for weights in bnn.prior_weights(count):
                yield bnn.with_weights(weights * is_present)
        except InputError as error:
            raise _NoDrawsError(str(error)) from error

    def batches() -> list[Tensor]:
        rows = np.asarray(subject.split("train", _ROWS_FOR_STATISTICS).inputs)
        return [torch.from_numpy(rows).to(subject.device)]

    if not fitted.draws_vary_in_statistics:
        return subject.context.predictor(bnn, networks, count)
    # The statistics that were fitted belong to the posterior's weights.
    statistics = PerDrawStatistics(bnn, batches)
    return subject.context.predictor(bnn, lambda: statistics.applied_to(networks()), count)


def _line_of_inputs(subject: SavedRow) -> Any:
    """Over the data, and a little beyond."""
    seen = np.concatenate([subject.split(role).inputs for role in ("train", "test")])
    low, high = np.nanmin(seen), np.nanmax(seen)
    beyond = _MARGIN * (high - low)
    return np.linspace(low - beyond, high + beyond, _POINTS, dtype=seen.dtype)[:, None]


def _functions(study: Study, inputs: Any, outputs: Outputs) -> Exhibit:
    first = study.first_seed[0]
    train, is_regression = first.split("train"), first.info.kind == "regression"
    targets, last_class = np.asarray(train.targets), first.info.outputs - 1
    shown = targets if is_regression else targets == last_class
    name = "Target" if is_regression else f"Probability of {first.class_names[last_class]}"
    figure, axes = panels(study.seed_title, 2 * len(outputs), 2, (3.6, 2.2), sharex=True)
    sides = [(label, side) for label in outputs for side in _SIDES]
    numbers = []
    for axis, (label, side) in zip(axes, sides, strict=True):
        drawn = outputs[label][side].double()
        curves = drawn[..., 0] if is_regression else drawn.softmax(-1)[..., last_class]
        lines = axis.plot(inputs, curves.T, color=study.look(label)["color"], alpha=0.55, lw=0.8)
        axis.plot(train.inputs, shown, "o", color="black", markersize=2, label="training rows")
        axis.set(title=plain(f"{label}: {len(lines)} from the {side}", 50), ylabel=plain(name))
        numbers += [
            {"label": label, "drawn_from": side, "draw": number, "x": x, "y": y}
            for number, curve in enumerate(curves.tolist())
            for x, y in zip(inputs[:, 0].tolist(), curve, strict=True)
        ]
    for axis in axes[-2:]:
        axis.set_xlabel(plain(next(iter(train.feature_names), "Input")))
    legend_below(figure, axes[0])
    return Exhibit("prior-functions", figure, numbers, _FUNCTIONS_CAPTION)


def _spread(study: Study, outputs: Outputs) -> Exhibit:
    first = study.first_seed[0]
    numbers: list[dict[str, Any]] = [
        {"label": label, "drawn_from": side, "measure": measure, **_quantiles(values)}
        for label, sides in outputs.items()
        for side, drawn in sides.items()
        for measure, values in _measures(drawn, first.info.kind).items()
    ]
    measures = list(dict.fromkeys(row["measure"] for row in numbers))
    size = (6.8 / len(measures), 0.9 + 0.4 * len(outputs))
    figure, axes = panels(study.seed_title, len(measures), size=size, sharey=True)
    for axis, measure in zip(axes, measures, strict=True):
        _draw_ranges(axis, [row for row in numbers if row["measure"] == measure])
        axis.set_yticks(range(len(outputs)), [plain(label) for label in outputs])
        axis.set_ylim(len(outputs) - 0.5, -0.5)
        axis.set_xlabel(_MEASURES[measure])
    if first.info.kind == "regression":
        spread = np.std(np.asarray(first.split("train").targets))
        axes[0].axvline(spread, color=GREY, linestyle=":", label="sd of the training targets")
        axes[0].set_xscale("log", nonpositive="mask")
    else:
        axes[0].axvline(1 / first.info.outputs, color=GREY, linestyle=":", label="an even guess")
    note_under_title(figure, "Medians over test rows, with the range from 5 % to 95 % of them")
    legend_below(figure, axes[0])
    return Exhibit("prior-spread", figure, numbers, _SPREAD_CAPTION)


def _measures(outputs: Tensor, kind: str) -> dict[str, Tensor]:
    if kind == "regression":
        return {"function_std": outputs[..., 0].double().std(0, correction=0)}
    return {
        "confidence": outputs.double().softmax(-1).amax(-1).mean(0),
        "mutual_information": uncertainty_scores(outputs)["mi"],
    }


def _quantiles(values: Tensor) -> dict[str, float]:
    return {name: values.quantile(share).item() for name, share in _QUANTILES.items()}


def _draw_ranges(axis: Any, rows: Sequence[dict[str, Any]]) -> None:
    for (side, colour), offset, marker in zip(_SIDES.items(), (-0.15, 0.15), "so", strict=True):
        own = [row for row in rows if row["drawn_from"] == side]
        places = np.arange(len(own)) + offset
        low, median, high = ([row[name] for row in own] for name in _QUANTILES)
        axis.hlines(places, low, high, color=colour)
        axis.plot(median, places, marker, color=colour, markersize=5, label=side)
