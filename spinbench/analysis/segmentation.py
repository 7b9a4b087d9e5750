"""Each entry's prediction and uncertainty beside the image and its truth (figure C-4)."""

import math
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.colors import ListedColormap
from torch import Tensor

from spinbench.analysis.exhibit import COLOURS, SCALE, Exhibit, panels, plain
from spinbench.analysis.study import Study, progress
from spinbench.contracts.task import VOID
from spinbench.runner.loading import SavedRow
from spinbench.training.prediction import Predictor

_IMAGES, _LONGEST_SIDE = 3, 512
_CAPTION = (
    "The top row shows each test image and its true classes, with unlabelled pixels in black. Each "
    "row below shows an entry's predicted classes, and its uncertainty (entropy), which should be "
    "brightest where the prediction is wrong."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("segmentation")
    subjects = study.first_seed
    test = subjects[0].split("test", study.effort.size or _IMAGES)
    images, truths, classes = np.asarray(test.inputs), np.asarray(test.targets), test.classes or 1
    count, (height, width) = len(images), images.shape[2:]
    thinned = (slice(None, None, math.ceil(max(height, width) / _LONGEST_SIDE)),) * 2
    size = (1.75, 1.75 * height / width + 0.1)
    figure, axes = panels(study.seed_title, 2 * count * (1 + len(subjects)), 2 * count, size)
    rows = np.array(axes).reshape(-1, count, 2)
    by_class = {"cmap": _palette(classes), "vmin": -0.5, "vmax": classes - 0.5}

    for (left, right), image, truth in zip(rows[0], images, truths, strict=True):
        left.imshow(image.transpose(1, 2, 0)[thinned].squeeze(), cmap="gray")
        right.imshow(np.ma.masked_equal(truth, VOID)[thinned], interpolation="none", **by_class)
        left.set_title("Input / prediction")
        right.set_title("Truth / entropy")
    numbers: list[dict[str, Any]] = []
    for row, subject in zip(rows[1:], progress(subjects, "segmentation"), strict=True):
        predictor = subject.fitted().predictor(study.effort.samples)
        row[0, 0].set_ylabel(plain(subject.label, 16))
        for number, ((left, right), image, truth) in enumerate(
            zip(row, images, truths, strict=True)
        ):
            predicted, entropy = _predict(subject, predictor, torch.from_numpy(image))
            left.imshow(predicted[thinned], interpolation="none", **by_class)
            shown = right.imshow(entropy[thinned], cmap=SCALE, vmin=0, vmax=math.log(classes))
            right_pixels, labelled = predicted == truth, truth != VOID
            numbers.append(
                {
                    "label": subject.label,
                    "image": number,
                    "labelled": int(labelled.sum()),
                    "pixel_accuracy": _mean(right_pixels[labelled]),
                    "entropy_where_right": _mean(entropy[right_pixels]),
                    "entropy_where_wrong": _mean(entropy[labelled & ~right_pixels]),
                }
            )
    for axis in axes:
        axis.set(xticks=[], yticks=[], frame_on=False)
    figure.colorbar(shown, ax=axes, label="Predictive entropy, nats", shrink=0.7, pad=0.01)
    yield Exhibit("segmentation", figure, numbers, _CAPTION)


@torch.no_grad()
def _predict(subject: SavedRow, predictor: Predictor, image: Tensor) -> tuple[Any, Any]:
    """One draw at a time, as all of them would not fit for a large image."""
    torch.manual_seed(predictor.seed)
    logits = probabilities = torch.zeros((), device=subject.device)
    for draw in predictor.draws():
        drawn = draw(image[None].to(subject.device))[0]
        logits, probabilities = logits + drawn, probabilities + drawn.softmax(0)
    pooled = logits if subject.listed.settings.evaluate.average == "logits" else probabilities
    entropy = torch.special.entr(probabilities / probabilities.sum(0)).sum(0)
    return pooled.argmax(0).cpu().numpy(), entropy.cpu().numpy()


def _palette(classes: int) -> Any:
    """The shared colours, then the same ones paler and darker. Void is black."""
    base = np.array([mpl.colors.to_rgb(colour) for colour in (*COLOURS[:-1], "#F0E442")])
    shades = np.concatenate([base, 0.4 * base + 0.6, 0.55 * base])
    return ListedColormap(shades[np.arange(classes) % len(shades)]).with_extremes(bad="black")


def _mean(values: Any) -> float | None:
    return float(values.mean()) if values.size else None
