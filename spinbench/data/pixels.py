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
    if shrinks or images.requires_grad:
        return F.interpolate(images, size, mode="bilinear", antialias=shrinks)
    # For the sake of a repeatable gradient, `interpolate` takes a far slower way on a GPU.
    enlarged: Tensor = torch.ops.aten.upsample_bilinear2d(images, list(size), False)
    return enlarged


def resized_crops(images: Tensor, boxes: Tensor, size: tuple[int, ...]) -> Tensor:
    """Each image's own box, given as (top, left, bottom, right), scaled to `size`."""
    top, left, bottom, right = boxes.to(images.dtype).view(-1, 4, 1, 1, 1).unbind(1)
    down = _bilinear_weights(top, bottom, images.shape[2], size[0])
    across = _bilinear_weights(left, right, images.shape[3], size[1])
    return down @ images @ across.mT


def _bilinear_weights(start: Tensor, stop: Tensor, old: int, new: int) -> Tensor:
    """For each image, a matrix that scales the pixels from `start` to `stop` of one axis."""
    step = (stop - start) / new
    wanted = start + step * (torch.arange(new, device=start.device)[:, None] + 0.5)
    pixels = torch.arange(old, device=start.device) + 0.5
    # When shrinking, the triangle widens so that every pixel counts.
    weights = (1 - (pixels - wanted).abs() / step.clamp(min=1)).clamp(min=0)
    weights = weights * ((start < pixels) & (pixels < stop))
    return weights / weights.sum(-1, keepdim=True)
