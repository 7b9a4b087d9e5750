"""Reliability before and after temperature scaling (appendix D.5), and OOD scores."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.analysis.exhibit import CONTRASTS, GREY, Exhibit, legend_below, panels, plain
from spinbench.analysis.study import Study, progress
from spinbench.contracts.settings import Averaging
from spinbench.metrics.classification import (
    BINS,
    RowScores,
    auroc,
    bin_of,
    log_predictive,
    uncertainty_by_row,
    uncertainty_scores,
)
from spinbench.metrics.draws import RowTable, SplitDraws
from spinbench.runner.loading import SavedRow

_HISTOGRAM_BINS = 30
_SCALED = "temperature scaled"
_RELIABILITY_CAPTION = (
    "Test rows are grouped by the confidence of the prediction, and each dot gives a group's "
    "accuracy; larger dots hold more rows. A calibrated network lies on the dotted diagonal, and "
    "an overconfident one below it. ECE is the mean distance from the diagonal, before and after "
    "the logits are divided by a temperature T."
)
_OOD_CAPTION = (
    "How uncertain each entry is on test rows and on out-of-distribution (OOD) rows, which come "
    "from other data. The further the OOD rows lie to the right, the better. AUROC is the chance "
    "that an OOD row is more uncertain than a test row: 1 is perfect, and 0.5 is a guess."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification")
    subjects, effort = study.first_seed, study.effort
    diagrams, diagram_axes = panels(study.seed_title, len(subjects), size=(2.4, 2.5))
    scores, score_axes = panels(study.seed_title, len(subjects), size=(2.4, 2.2))
    bins: list[dict[str, Any]] = []
    histograms: list[dict[str, Any]] = []
    for index, subject in enumerate(progress(subjects, "calibration")):
        predictor = subject.fitted().predictor(effort.samples)
        test = subject.draws_on(predictor, subject.split("test", effort.size))
        predictions, inside = _read_test(subject, test)
        bins += _reliability(diagram_axes[index], subject, predictions)
        if subject.listed.settings.ood:
            ood = subject.draws_on(predictor, subject.split("ood-0", effort.size))
            outside = uncertainty_by_row(ood.blocks())["entropy"]
            histograms += _scores(score_axes[index], subject, inside, outside)
    legend_below(diagrams, diagram_axes[0])
    yield Exhibit("calibration", diagrams, bins, _RELIABILITY_CAPTION)
    if histograms:
        legend_below(scores, score_axes[0])
        yield Exhibit("calibration-ood", scores, histograms, _OOD_CAPTION)


def _read_test(subject: SavedRow, test: SplitDraws) -> tuple[dict[str, RowScores], Tensor]:
    """The rows' scores under each way of predicting, and their entropies, in one pass."""
    average = subject.listed.settings.evaluate.average
    ways: dict[str, tuple[Averaging, float]] = {"as fitted": ("probabilities", 1.0)}
    if average == "logits":
        # Otherwise the change of average would pass for the work of the temperature.
        ways["logits averaged"] = (average, 1.0)
    ways[_SCALED] = (average, subject.row["temperature"])
    tables, uncertainties = {name: RowTable() for name in ways}, RowTable()
    for logits, labels in test.blocks():
        uncertainties.add(uncertainty_scores(logits))
        for name, way in ways.items():
            tables[name].add(RowScores.of(log_predictive(logits, *way), labels)._asdict())
    scores = {name: RowScores(**table.columns()) for name, table in tables.items()}
    return scores, uncertainties.columns()["entropy"]


def _reliability(
    axis: Any, subject: SavedRow, predictions: Mapping[str, RowScores]
) -> Iterator[dict[str, Any]]:
    temperature = subject.row["temperature"]
    axis.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=0.8)
    for index, (name, scores) in enumerate(predictions.items()):
        confidence, right = scores.log_confidence.exp(), scores.right
        rows = [
            {
                "label": subject.label,
                "prediction": name,
                "temperature": temperature if name == _SCALED else 1.0,
                "bin_end": (number + 1) / BINS,
                "rows": int(inside.sum()),
                "confidence": confidence[inside].mean().item(),
                "accuracy": right[inside].mean().item(),
            }
            for number in range(BINS)
            if (inside := bin_of(confidence) == number).any()
        ]
        x, y, counts = (np.array([r[k] for r in rows]) for k in ("confidence", "accuracy", "rows"))
        # Faint, as a line through groups of one or two rows means little.
        axis.plot(x, y, linewidth=0.8, color=CONTRASTS[index], alpha=0.25)
        areas = 5 + 90 * np.sqrt(counts / len(right))
        axis.scatter(x, y, areas, CONTRASTS[index], alpha=0.75, lw=0, label=name)
        yield from rows
    errors = " → ".join(f"{scores.ece():.3f}" for scores in predictions.values())
    title = f"{plain(subject.label)}\nECE {errors}"
    axis.set(
        title=title,
        xlabel=f"Confidence (T = {temperature:.2f})",
        ylabel="Accuracy",
        xlim=(0, 1.05),
        ylim=(-0.04, 1.06),
    )


def _scores(
    axis: Any, subject: SavedRow, inside: Tensor, outside: Tensor
) -> Iterator[dict[str, Any]]:
    most = float(np.log(subject.info.outputs))
    edges = np.linspace(0, most, _HISTOGRAM_BINS + 1)
    names = ("test", f"OOD: {subject.listed.settings.ood[0].name}")
    for colour, name, entropies in zip(CONTRASTS, names, (inside, outside), strict=False):
        shares = np.histogram(torch.clamp(entropies, 0, most), edges)[0] / len(entropies)
        axis.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=plain(name))
        for end, share in zip(edges[1:], shares, strict=True):
            yield {"label": subject.label, "data": name, "entropy_bin_end": end, "share": share}
    title = f"{plain(subject.label)}\nAUROC {auroc(inside, outside):.3f}"
    axis.set(title=title, xlabel="Predictive entropy, nats", ylabel="Share of rows", yscale="log")
