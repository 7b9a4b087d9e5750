"""Folding BatchNorm into the layer before it, which saves prediction a pass over memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench.torch_private import convolution_of, has_forward_hooks, own_tensors, times_written

_FOLDABLE = {(nn.Conv2d, nn.BatchNorm2d): 4, (nn.Linear, nn.BatchNorm1d): 2}


@contextmanager
def folding_batch_norm(module: nn.Module) -> Iterator[None]:
    """For the batches of one draw, in evaluation mode and without gradients."""
    pairs = _foldable(module)
    for layer, norm in pairs:
        vars(layer)["forward"], vars(norm)["forward"] = _Folded(layer, norm), _unchanged
    try:
        yield
    finally:
        for layer, norm in pairs:
            del layer.forward, norm.forward


def _foldable(module: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    """Neighbours in a plain Sequential, where nothing else can see what lies between them."""
    uses = Counter(layer for _, layer in module.named_modules(remove_duplicate=False))

    def is_plain(layer: nn.Module) -> bool:
        watched = has_forward_hooks(layer) or "forward" in vars(layer)
        return uses[layer] == 1 and not watched

    return [
        (layer, norm)
        for parent in module.modules()
        if isinstance(parent, nn.Sequential) and type(parent).forward is nn.Sequential.forward
        for layer, norm in pairwise(parent)
        if (type(layer), type(norm)) in _FOLDABLE and is_plain(layer) and is_plain(norm)
        if norm.affine and norm.track_running_stats
    ]


class _Folded:
    """A layer and the BatchNorm after it, computed as one layer.

    It folds again whenever a draw lends them other tensors.
    """

    def __init__(self, layer: Any, norm: Any) -> None:
        self._layer, self._norm = layer, norm
        self._dimensions = _FOLDABLE[type(layer), type(norm)]
        self._apply = convolution_of(layer) if isinstance(layer, nn.Conv2d) else F.linear
        self._sources: list[Tensor | None] = []
        self._versions: list[tuple[int, int] | None] = []
        self._folded: tuple[Tensor, ...] = ()

    def __call__(self, x: Tensor) -> Any:
        layer, norm = self._layer, self._norm
        # In bfloat16, a folded weight would be rounded differently from the one that was trained.
        special = torch.is_autocast_enabled(x.device.type) or torch.is_inference_mode_enabled()
        if special or norm.training or x.dim() != self._dimensions:
            return type(norm).forward(norm, type(layer).forward(layer, x))
        sources = [*own_tensors(layer), *own_tensors(norm)]
        versions = [None if each is None else (id(each), times_written(each)) for each in sources]
        if versions != self._versions:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            offset = -norm.running_mean if layer.bias is None else layer.bias - norm.running_mean
            weight = layer.weight * scale.view(-1, *[1] * (self._dimensions - 1))
            self._folded = weight, torch.addcmul(norm.bias, offset, scale)
            # The tensors are kept, so that no other can take their ids.
            self._sources, self._versions = sources, versions
        return self._apply(x, *self._folded)


def _unchanged(x: Tensor) -> Tensor:
    return x
