"""Accuracy and uncertainty under attacks, rotation and noise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from spinbench.analysis.exhibit import Exhibit, legend_below, panels
from spinbench.analysis.study import NotApplicableError, Study, progress
from spinbench.bayes.sampling import evaluating
from spinbench.data.pixels import as_float
from spinbench.data.splits import targets_of
from spinbench.metrics.classification import RowScores, log_predictive, uncertainty_scores
from spinbench.runner.loading import SavedRow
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
_PGD_STEPS, _PGD_REACH = 10, 2.5
_LARGEST_BATCH = 128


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


def _measure(subject: SavedRow, study: Study) -> Iterator[dict[str, Any]]:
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
    if attack := {"FGSM": fgsm, "PGD": pgd}.get(name):
        return attack(attacker, images, labels, size)
    return (rotated if name == "rotation" else noisy)(images, size)


def fgsm(attacker: Predictor, images: Tensor, labels: Tensor, bound: float) -> Tensor:
    """Goodfellow et al., 2015."""
    return _ascend(attacker, images, labels, bound, steps=1, stride=bound)


def pgd(attacker: Predictor, images: Tensor, labels: Tensor, bound: float) -> Tensor:
    """Madry et al., 2018, from the clean image."""
    return _ascend(attacker, images, labels, bound, _PGD_STEPS, _PGD_REACH * bound / _PGD_STEPS)


def rotated(images: Tensor, degrees: float) -> Tensor:
    """Anticlockwise, on a black ground."""
    from torchvision.transforms.v2 import InterpolationMode, functional

    turned: Tensor = functional.rotate(images, degrees, InterpolationMode.BILINEAR)
    return turned


def noisy(images: Tensor, std: float) -> Tensor:
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return (images + std * noise.to(images.device)).clamp(0, 1)


def _ascend(
    attacker: Predictor, images: Tensor, labels: Tensor, bound: float, steps: int, stride: float
) -> Tensor:
    moved = images
    for _ in range(steps if bound else 0):
        moved = moved + stride * _gradient(attacker, moved, labels).sign()
        moved = moved.clamp(images - bound, images + bound).clamp(0, 1)
    return moved


def _gradient(attacker: Predictor, images: Tensor, labels: Tensor) -> Tensor:
    """Of the loss, summed over draws. They are not the draws that the attack is scored on."""
    total, size = torch.zeros_like(images), min(attacker.batch_size, _LARGEST_BATCH)
    torch.manual_seed(attacker.seed + 1)
    with evaluating(attacker.module.requires_grad_(False)), torch.enable_grad():
        for draw in attacker.draws():
            for part, x, y in zip(*(t.split(size) for t in (total, images, labels)), strict=True):
                watched = x.detach().requires_grad_()
                loss = F.cross_entropy(draw(watched), y, reduction="sum")
                part += torch.autograd.grad(loss, watched)[0]
    return total
