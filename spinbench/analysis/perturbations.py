"""Attacks and corruptions of images whose pixels run from 0 to 1."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from spinbench.bayes.network import evaluating
from spinbench.training.prediction import Predictor

_PGD_STEPS, _PGD_REACH = 10, 2.5
_LARGEST_BATCH = 128


def fgsm(attacker: Predictor, images: Tensor, labels: Tensor, bound: float) -> Tensor:
    """Goodfellow et al., 2015."""
    return _ascend(attacker, images, labels, bound, steps=1, stride=bound)


def pgd(attacker: Predictor, images: Tensor, labels: Tensor, bound: float) -> Tensor:
    """Madry et al., 2018, from the clean image."""
    return _ascend(attacker, images, labels, bound, _PGD_STEPS, _PGD_REACH * bound / _PGD_STEPS)


def rotated(images: Tensor, degrees: float) -> Tensor:
    """Anticlockwise, on a black ground."""
    if not degrees:
        return images
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    aspect = images.shape[2] / images.shape[3]
    matrix = images.new_tensor([[cos, -sin * aspect, 0], [sin / aspect, cos, 0]])
    grid = F.affine_grid(matrix.expand(len(images), 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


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
