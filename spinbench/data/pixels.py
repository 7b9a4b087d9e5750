"""Conversions of image batches, `(rows, channels, height, width)`."""

import torch
from torch import Tensor
from torch.nn import functional as F


def as_float(images: Tensor) -> Tensor:
    """The images as floats from 0 to 1."""
    return images / 255 if images.dtype == torch.uint8 else images


def grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    shrinks = any(new < old for new, old in zip(size, images.shape[2:], strict=True))
    return F.interpolate(images, size, mode="bilinear", antialias=shrinks)
