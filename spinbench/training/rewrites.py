"""Operations that a compiled step on a CPU computes in another form, equal up to rounding.

A library call for a tiny matrix product costs more than its arithmetic, and keeps the operations
on either side of it from being fused. The compiler's own tanh is several times slower than its exp.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Below this, tanh's exponential form loses digits, and four terms of its series are enough.
_SERIES_BELOW = 0.125


def _tanh(x: Tensor) -> Any:
    if x.dtype != torch.float32:
        return NotImplemented
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    return torch.where(x.abs() < _SERIES_BELOW, series, 2 * torch.sigmoid(2 * x) - 1)


def _product(left: Tensor, right: Tensor) -> Any:
    """A product in which either side is a vector."""
    if left.dtype != torch.float32 or 1 not in (*left.shape, *right.shape):
        return NotImplemented
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _product_plus_bias(bias: Tensor, left: Tensor, right: Tensor, **factors: float) -> Any:
    product = NotImplemented if factors else _product(left, right)
    return product if product is NotImplemented else product + bias


CPU_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.tanh.default: _tanh,
    torch.ops.aten.mm.default: _product,
    torch.ops.aten.addmm.default: _product_plus_bias,
}
"""Each returns NotImplemented to leave an operation as it is."""
