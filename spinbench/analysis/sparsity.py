"""Results against sparsity (appendices D.2, D.4 and E-9)."""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from spinbench.analysis.exhibit import (
    GREY,
    Exhibit,
    legend_below,
    legend_text,
    panels,
)
from spinbench.analysis.study import NotApplicableError, Study
from spinbench.hashing import digest
from spinbench.reporting.columns import METRICS
from spinbench.reporting.statistics import Estimate
from spinbench.runner.loading import SavedRow

_CAPTION = (
    "Test results against sparsity, the share of the weights that pruning removed. Points are "
    "means over seeds, and bars their 95 % intervals; a line has the colour of its first entry. A "
    "star marks the maximum sparsity: the last pruning step that still regained the validation NLL "
    "of the dense, unpruned network."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    curves: dict[str, dict[Any, list[SavedRow]]] = {}
    for subject in study.subjects:
        if subject.listed.sparsity is not None:
            settings = subject.listed.settings.model_dump(mode="json", exclude={"task"})
            points = curves.setdefault(digest(settings), {})
            points.setdefault(subject.label, []).append(subject)
    if not curves:
        raise NotApplicableError("it needs entries that prune, with grid = { sparsity = [...] }")
    metrics = [
        name
        for name in ("accuracy", "rmse", "miou", "nll")
        if name in study.subjects[0].row.metrics
    ]
    figure, axes = panels(study.title, len(metrics), size=(3.4, 2.6))
    numbers = []
    for points in curves.values():
        first = next(iter(points))
        name = re.sub(r"@([\d.]+|max)", "", first)
        rows = sorted((_point(name, seeds, metrics) for seeds in points.values()), key=_sparsity)
        numbers += rows
        for axis, metric in zip(axes, metrics, strict=True):
            _draw(axis, rows, metric, study.look(first) | {"label": legend_text(name)})

    dense = [subject for subject in study.subjects if subject.row.method == "dense"]
    numbers += [_point("dense", dense, metrics)] if dense else []
    maxima = [row["sparsity"] for row in numbers if row["is_maximum"]]
    for axis, metric in zip(axes, metrics, strict=True):
        if dense:
            axis.axhline(numbers[-1][metric], color=GREY, linestyle="--", label="dense")
        for number, maximum in enumerate(dict.fromkeys(maxima)):
            label = "maximum sparsity (★), mean over seeds" if number == 0 else None
            axis.axvline(maximum, color=GREY, linestyle=":", label=label)
        axis.set(xlabel="Sparsity", ylabel=f"{METRICS[metric].title}, with 95 % interval")
        axis.set_xlim(-0.03, 1)
    legend_below(figure, axes[0])
    yield Exhibit("sparsity", figure, numbers, _CAPTION)


def _point(name: str, seeds: Sequence[SavedRow], metrics: Sequence[str]) -> dict[str, Any]:
    point = {
        "label": seeds[0].label,
        "series": name,
        "sparsity": statistics.fmean(subject.row.sparsity or 0 for subject in seeds),
        "is_maximum": seeds[0].listed.sparsity == "max",
        "seeds": len(seeds),
    }
    ratio = seeds[0].row.test_ratio
    for metric in metrics:
        values = [subject.row[metric] for subject in seeds]
        point[metric], point[f"{metric}_margin"] = Estimate.of(values, ratio)
    return point


def _sparsity(row: dict[str, Any]) -> float:
    return float(row["sparsity"])


def _draw(axis: Any, rows: Sequence[dict[str, Any]], metric: str, look: dict[str, Any]) -> None:
    star = {"marker": "*", "markersize": 10, "linestyle": ""}
    for is_maximum, changes in ((False, {}), (True, star)):
        if chosen := [row for row in rows if row["is_maximum"] == is_maximum]:
            x, y = ([row[key] for row in chosen] for key in ("sparsity", metric))
            margins = [row[f"{metric}_margin"] or 0 for row in chosen]
            axis.errorbar(x, y, margins, elinewidth=0.7, capsize=2, **look | changes)
            look = {**look, "label": None}
