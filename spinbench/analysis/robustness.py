"""Accuracy and uncertainty under attacks, rotation and noise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.analysis import perturbations
from spinbench.analysis.exhibit import Exhibit, legend_below, panels
from spinbench.analysis.study import NotApplicableError, Study, progress
from spinbench.analysis.subject import Subject
from spinbench.data.pixels import as_float
from spinbench.data.splits import targets_of
from spinbench.metrics.classification import RowScores, log_predictive
from spinbench.metrics.ood import uncertainty_scores
from spinbench.training.prediction import Predictor

_ROWS, _ATTACKER_DRAWS = 500, 10
_BOUNDS = (0, 0.005, 0.01, 0.02, 0.05, 0.1)
_PERTURBATIONS = {
    "FGSM": ("largest change of a pixel", _BOUNDS),
    "PGD": ("largest change of a pixel", _BOUNDS),
    "rotation": ("degrees", (0, 15, 30, 45, 60, 90)),
    "noise": ("sd", (0, 0.05, 0.1, 0.2, 0.3, 0.5)),
}
_MEASURES = {"accuracy": "Accuracy", "entropy": "Entropy, nats", "mi": "Mutual information, nats"}


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification")
    if not study.subjects[0].info.is_image:
        raise NotApplicableError("it needs images")
    numbers = [row for subject in study.first_seed for row in _measure(subject, study)]
    count = len(_PERTURBATIONS)
    figure, axes = panels(
        study.seed_title, count * len(_MEASURES), count, (2.3, 1.8), sharex="col", sharey="row"
    )
    for column, (name, (unit, sizes)) in enumerate(_PERTURBATIONS.items()):
        for axis, (key, measure) in zip(axes[column::count], _MEASURES.items(), strict=True):
            for label in (subject.label for subject in study.first_seed):
                own = [r[key] for r in numbers if (r["label"], r["perturbation"]) == (label, name)]
                axis.plot(sizes, own, **study.look(label))
            if column == 0:
                axis.set_ylabel(measure)
        axes[column].set_title(name)
        axis.set_xlabel(unit)
    legend_below(figure, axes[0])
    yield Exhibit("robustness", figure, numbers)


def _measure(subject: Subject, study: Study) -> Iterator[dict[str, Any]]:
    test, fitted = subject.split("test", study.effort.size or _ROWS), subject.fitted()
    images = as_float(torch.from_numpy(np.asarray(test.inputs))).to(subject.device)
    labels, predictor = targets_of(test), fitted.predictor(study.effort.samples)
    attacker = fitted.predictor(study.effort.samples or _ATTACKER_DRAWS)
    cases = [(name, size) for name, (_, sizes) in _PERTURBATIONS.items() for size in sizes]
    for name, size in progress(cases, "robustness"):
        changed = _perturbed(name, size, attacker, images, labels.to(subject.device))
        logits = subject.outputs(predictor, changed.cpu())
        log_probs = log_predictive(logits, subject.listed.settings.evaluate.average)
        by_row, scores = RowScores.of(log_probs, labels), uncertainty_scores(logits)
        yield {
            "label": subject.label,
            "perturbation": name,
            "size": size,
            "accuracy": by_row.accuracy(),
            "nll": by_row.nll(),
            **{key: scores[key].mean().item() for key in ("entropy", "mi")},
            "largest_change": (changed - images).abs().max().item(),
        }


def _perturbed(
    name: str, size: float, attacker: Predictor, images: Tensor, labels: Tensor
) -> Tensor:
    if attack := {"FGSM": perturbations.fgsm, "PGD": perturbations.pgd}.get(name):
        return attack(attacker, images, labels, size)
    return (perturbations.rotated if name == "rotation" else perturbations.noisy)(images, size)
