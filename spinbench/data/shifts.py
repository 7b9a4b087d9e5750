"""Corrupted copies of a test set of images.

They are made on the CPU from fixed random numbers, so every entry, seed and device gets the same.
An image keeps its noise, or its direction, from one severity to the next.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import RandomState
from torch import Tensor

from spinbench.contracts.settings import SEVERITIES, Shift
from spinbench.contracts.task import Split
from spinbench.data.pixels import as_float

VERSION = 1
"""Part of a scoring's key. Raise it with any change to the images that this module makes."""

_VALUES_PER_PIECE = 2**22

Corruption = Callable[[Tensor, RandomState], Iterator[Tensor]]
"""From images with pixels from 0 to 1, it yields a copy for each severity."""


def shifted_pieces(test: Split, shifts: Sequence[Shift]) -> Iterator[tuple[Shift, int, Split]]:
    """Some rows at a time, under each shift and severity. The size of a piece changes no image."""
    # RandomState is the one NumPy generator whose stream is promised never to change.
    randoms = {shift: RandomState(list(shift.encode())) for shift in shifts}
    step = max(1, _VALUES_PER_PIECE // math.prod(test.inputs.shape[1:]))
    for start in range(0, len(test.inputs), step):
        rows = slice(start, start + step)
        images = as_float(torch.from_numpy(np.asarray(test.inputs[rows])))
        targets = np.asarray(test.targets[rows])
        for shift in shifts:
            copies = _CORRUPTIONS[shift](images, randoms[shift])
            for severity, copy in zip(SEVERITIES, copies, strict=True):
                pixels = (255 * copy).round_().clamp_(0, 255).byte()
                yield shift, severity, replace(test, inputs=pixels.numpy(), targets=targets)


def _noise(images: Tensor, random: RandomState) -> Iterator[Tensor]:
    noise = torch.from_numpy(random.standard_normal(images.shape)).float()
    for std in (0.05, 0.1, 0.2, 0.3, 0.4):
        yield images + std * noise


def _blur(images: Tensor, _: RandomState) -> Iterator[Tensor]:
    from torchvision.transforms.v2.functional import gaussian_blur

    side = min(images.shape[2:])
    for std_at_32_pixels in (0.8, 1.2, 1.6, 2.0, 2.4):
        # In proportion to the side, the mildest would leave an image of 8 pixels as it is.
        std = std_at_32_pixels * math.sqrt(side / 32)
        width = 1 + 2 * min(math.ceil(3 * std), side - 1)
        # As the channels of one image, which a CPU blurs several times faster than a batch.
        yield gaussian_blur(images.flatten(0, 1), [width, width], [std, std]).view_as(images)


def _rotate(images: Tensor, random: RandomState) -> Iterator[Tensor]:
    ways = _choose(2, len(images), random)
    for degrees in (10, 20, 30, 45, 60):
        yield _moved(images, ways, [(degrees, 0, 0), (-degrees, 0, 0)])


def _translate(images: Tensor, random: RandomState) -> Iterator[Tensor]:
    ways = _choose(4, len(images), random)
    for share in (0.05, 0.1, 0.15, 0.2, 0.25):
        down, right = (share * side for side in images.shape[2:])
        yield _moved(images, ways, [(0, right, 0), (0, -right, 0), (0, 0, down), (0, 0, -down)])


def _contrast(images: Tensor, _: RandomState) -> Iterator[Tensor]:
    from torchvision.transforms.v2.functional import adjust_contrast

    for factor in (0.7, 0.5, 0.35, 0.2, 0.1):
        # Each channel as a grey image of its own, so that there may be any number of them.
        yield adjust_contrast(images.unsqueeze(2), factor).squeeze(2)


def _choose(count: int, rows: int, random: RandomState) -> Tensor:
    return torch.from_numpy(count * random.random_sample(rows)).long()


def _moved(images: Tensor, ways: Tensor, moves: Sequence[tuple[float, float, float]]) -> Tensor:
    """Image i after `moves[ways[i]]`: degrees, pixels right and pixels down. The rest is black."""
    from torchvision.transforms.v2 import InterpolationMode
    from torchvision.transforms.v2.functional import affine

    moved = torch.empty_like(images)
    for way in ways.unique().tolist():
        degrees, right, down = moves[way]
        moved[ways == way] = affine(
            images[ways == way], degrees, [right, down], 1.0, [0.0], InterpolationMode.BILINEAR
        )
    return moved


_CORRUPTIONS: dict[Shift, Corruption] = {
    "noise": _noise,
    "blur": _blur,
    "rotate": _rotate,
    "translate": _translate,
    "contrast": _contrast,
}
