"""Reliability before and after temperature scaling (appendix D.5), and OOD scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.analysis.exhibit import COLOURS, GREY, Exhibit, legend_below, panels, plain, series
from spinbench.analysis.study import Study, progress
from spinbench.analysis.subject import Subject
from spinbench.data.splits import targets_of
from spinbench.metrics.classification import BINS, bin_of, ece, log_predictive
from spinbench.metrics.ood import auroc, uncertainty_scores

_HISTOGRAM_BINS = 30
_SCALED = "temperature scaled"


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification")
    subjects, effort = study.first_seed, study.effort
    diagrams, diagram_axes = panels(study.seed_title, len(subjects), size=(2.4, 2.5))
    scores, score_axes = panels(study.seed_title, len(subjects), size=(2.4, 2.2))
    bins: list[dict[str, Any]] = []
    histograms: list[dict[str, Any]] = []
    for index, subject in enumerate(progress(subjects, "calibration")):
        predictor = subject.predictor(subject.module(), effort.samples)
        test = subject.split("test", effort.size)
        logits = subject.outputs(predictor, test.inputs)
        bins += _reliability(diagram_axes[index], subject, logits, targets_of(test))
        if subject.listed["settings"]["ood"]:
            outside = subject.outputs(predictor, subject.split("ood-0", effort.size).inputs)
            histograms += _scores(score_axes[index], subject, logits, outside)
    legend_below(diagrams, diagram_axes[0])
    yield Exhibit("calibration", diagrams, bins)
    if histograms:
        legend_below(scores, score_axes[0])
        yield Exhibit("calibration-ood", scores, histograms)


def _reliability(
    axis: Any, subject: Subject, logits: Tensor, labels: Tensor
) -> Iterator[dict[str, Any]]:
    temperature, average = subject.row["temperature"], subject.settings.evaluate.average
    predictions = {"as fitted": log_predictive(logits, "probabilities")}
    if average == "logits":
        # Or the change of average would pass for the work of the temperature.
        predictions["logits averaged"] = log_predictive(logits, average)
    predictions[_SCALED] = log_predictive(logits, average, temperature)
    axis.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=0.8)
    for index, (name, log_probs) in enumerate(predictions.items()):
        log_confidence, predicted = log_probs.max(1)
        confidence, right = log_confidence.exp(), (predicted == labels).double()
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
        axis.plot(x, y, linewidth=0.8, **series(index, name, markers=False))
        axis.scatter(x, y, 5 + 90 * np.sqrt(counts / len(labels)), COLOURS[index], alpha=0.75, lw=0)
        yield from rows
    errors = " → ".join(f"{ece(log_probs, labels):.3f}" for log_probs in predictions.values())
    title = f"{plain(subject.label)}\nECE {errors}"
    axis.set(
        title=title,
        xlabel=f"Confidence (T = {temperature:.2f})",
        ylabel="Accuracy",
        xlim=(0, 1.05),
        ylim=(-0.04, 1.06),
    )


def _scores(axis: Any, subject: Subject, *logits: Tensor) -> Iterator[dict[str, Any]]:
    inside, outside = (uncertainty_scores(each)["entropy"] for each in logits)
    most = float(np.log(logits[0].shape[-1]))
    edges = np.linspace(0, most, _HISTOGRAM_BINS + 1)
    names = ("test", f"OOD: {subject.listed['settings']['ood'][0]['name']}")
    for colour, name, entropies in zip(COLOURS, names, (inside, outside), strict=False):
        shares = np.histogram(torch.clamp(entropies, 0, most), edges)[0] / len(entropies)
        axis.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=plain(name))
        for end, share in zip(edges[1:], shares, strict=True):
            yield {"label": subject.label, "data": name, "entropy_bin_end": end, "share": share}
    title = f"{plain(subject.label)}\nAUROC {auroc(inside, outside):.3f}"
    axis.set(title=title, xlabel="Predictive entropy, nats", ylabel="Share of rows", yscale="log")
