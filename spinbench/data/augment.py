"""Augmentation of whole batches on the device."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from spinbench.contracts.settings import AugmentSettings, TrainingSettings
from spinbench.contracts.task import VOID, DataInfo
from spinbench.data.pixels import as_float, grey, resized, resized_crops

_ERASED_AREA = (0.02, 0.4)
_ERASED_ASPECT = 0.3
# The ranges of torchvision's RandomResizedCrop, and how often it tries for a box that fits.
_KEPT_AREA, _KEPT_ASPECT, _CROP_TRIES = (0.08, 1.0), 4 / 3, 10


class Augmenter:
    """The augmentation of one epoch's batches, whose sizes are `sizes`.

    `stored_size` is the height and width of the images before any resizing.
    Every random choice is made at the start, so that no training step waits for the host.
    """

    def __init__(
        self,
        info: DataInfo,
        augment: AugmentSettings,
        training: TrainingSettings,
        sizes: list[int],
        random: np.random.Generator,
        device: torch.device,
        stored_size: tuple[int, ...],
    ) -> None:
        self._info, self._smoothing = info, training.label_smoothing
        self._padding = 0 if augment.crop == "resized" else augment.crop
        rows, size = sum(sizes), info.input_shape[1:]
        choices: dict[str, NDArray[Any]] = {}
        if augment.crop == "resized":
            choices["kept"] = _random_crops(rows, stored_size, random)
        if self._padding or augment.flip:
            choices["shift"] = random.integers(2 * self._padding + 1, size=(rows, 2))
            choices["flip"] = (random.random(rows) < 0.5) & augment.flip
        if augment.jitter:
            choices["jitter"] = 1 + augment.jitter * (2 * random.random((rows, 3), np.float32) - 1)
        if training.erase:
            aspect = _ERASED_ASPECT ** random.uniform(-1, 1, rows)
            boxes = _boxes(random.uniform(*_ERASED_AREA, rows), aspect, size, random)
            choices["erased"] = boxes * (random.random((rows, 1)) < training.erase)
        if training.mixup or training.cutmix:
            per_batch = _mixtures(training, len(sizes), size, random)
            choices |= {name: values.repeat(sizes, axis=0) for name, values in per_batch.items()}
        self._choices = {
            name: torch.from_numpy(values).to(device).split(sizes)
            for name, values in choices.items()
        }

    def __call__(self, number: int, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Batch `number`, augmented. Mixing or smoothing turns labels into probabilities."""
        chosen = {name: values[number] for name, values in self._choices.items()}
        if "kept" in chosen:
            inputs = resized_crops(as_float(inputs), chosen["kept"], self._info.input_shape[1:])
        elif chosen and inputs.shape[1:] != self._info.input_shape:
            inputs = resized(as_float(inputs), self._info.input_shape[1:])
        if "shift" in chosen:
            moves = (self._padding, chosen["shift"], chosen["flip"])
            inputs = crop_and_flip(inputs, *moves)
            if self._info.kind == "segmentation":
                targets = crop_and_flip(targets[:, None], *moves, fill=VOID)[:, 0]
        if "jitter" in chosen:
            inputs = jitter(as_float(inputs), chosen["jitter"])
        if "erased" in chosen:
            inputs = as_float(inputs)
            inputs = inputs.where(~_inside(chosen["erased"], inputs), inputs.mean((2, 3), True))
        if self._smoothing or "blend" in chosen:
            classes = self._info.outputs
            one_hot = targets[:, None] == torch.arange(classes, device=targets.device)
            targets = one_hot * (1 - self._smoothing) + self._smoothing / classes
        if "blend" in chosen:
            # The batch is already shuffled, so each image's neighbour is a random partner.
            inputs = as_float(inputs)
            share = chosen["blend"].view(-1, 1, 1, 1) + _inside(chosen["pasted"], inputs)
            inputs = inputs.lerp(inputs.roll(1, 0), share)
            targets = targets.lerp(targets.roll(1, 0), share.mean((2, 3)))
        return inputs, targets


def crop_and_flip(
    images: Tensor, padding: int, shifts: Tensor, flips: Tensor, fill: int = 0
) -> Tensor:
    """Pad, cut each image out at its own (down, right) shift, and mirror some."""
    count, channels, height, width = images.shape
    down = torch.arange(height, device=images.device)
    across = torch.arange(width, device=images.device)
    rows = shifts[:, :1] + down
    columns = shifts[:, 1:] + torch.where(flips[:, None], across.flip(0), across)
    pixels = rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]
    padded = F.pad(images, (padding,) * 4, value=fill).flatten(2)
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)


def jitter(images: Tensor, factors: Tensor) -> Tensor:
    """Scale each image's brightness, contrast and saturation by its three factors."""
    brightness, contrast, saturation = factors.view(-1, 3, 1, 1, 1).unbind(1)
    images = (images * brightness).clamp(0, 1)
    images = grey(images).mean((2, 3), True).lerp(images, contrast).clamp(0, 1)
    return grey(images).lerp(images, saturation).clamp(0, 1)


def _mixtures(
    training: TrainingSettings, batches: int, size: tuple[int, ...], random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Per batch: the partner's share under mixup, and the box that CutMix takes from it."""
    mixed = random.random(batches) < training.mix_probability
    cutmix_chance = 0.5 if training.mixup and training.cutmix else float(training.cutmix > 0)
    cut = random.random(batches) < cutmix_chance
    alpha = np.where(cut, training.cutmix, training.mixup)
    share = random.beta(alpha, alpha) * mixed
    pasted = _boxes(share * cut, np.ones(batches), size, random)
    return {"blend": (share * ~cut).astype(np.float32), "pasted": pasted}


def _random_crops(rows: int, size: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Each row's first box that fits in the image, or else the whole image."""
    area = random.uniform(*_KEPT_AREA, (rows, _CROP_TRIES))
    aspect = _KEPT_ASPECT ** random.uniform(-1, 1, (rows, _CROP_TRIES))
    tried = _extents(area, aspect, size)
    fits = np.asarray(((tried > 0) & (tried <= size)).all(-1))
    first = tried[np.arange(rows), fits.argmax(1)]
    return _placed(np.where(fits.any(1, keepdims=True), first, size), size, random)


def _boxes(
    area: NDArray[Any], aspect: NDArray[Any], size: tuple[int, ...], random: np.random.Generator
) -> NDArray[Any]:
    """Rows of (top, left, bottom, right), each covering its share of the image."""
    return _placed(np.minimum(_extents(area, aspect, size), size), size, random)


def _extents(area: NDArray[Any], aspect: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
    """Heights and widths in pixels, on a new last axis."""
    sides = np.sqrt(area[..., None] * np.stack([aspect, 1 / aspect], axis=-1))
    return np.asarray(np.rint(sides * math.sqrt(math.prod(size))), np.int64)


def _placed(
    extent: NDArray[Any], size: tuple[int, ...], random: np.random.Generator
) -> NDArray[Any]:
    corner = random.integers(np.array(size) - extent + 1)
    return np.hstack([corner, corner + extent])


def _inside(boxes: Tensor, images: Tensor) -> Tensor:
    top, left, bottom, right = boxes.view(-1, 4, 1, 1, 1).unbind(1)
    down = torch.arange(images.shape[2], device=images.device)[:, None]
    across = torch.arange(images.shape[3], device=images.device)
    return (top <= down) & (down < bottom) & (left <= across) & (across < right)
