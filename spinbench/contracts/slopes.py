"""Elementwise functions whose derivatives are known, and quicker to compute than by autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spinbench.torch_private import graph_is_retained, runs_eagerly

Shortcut = Callable[..., tuple[Tensor, Sequence[Tensor]]]


def with_slopes(plain: Callable[..., Tensor], shortcut: Shortcut, *inputs: Tensor) -> Tensor:
    """`plain(*inputs)`, an elementwise function, with its derivatives taken from `shortcut`.

    `shortcut(*inputs)` returns the same value, and a new tensor with its derivative by each input.
    `plain` still serves compilers, transforms and second derivatives.
    """
    if not (runs_eagerly() and torch.is_grad_enabled()):
        return plain(*inputs)
    value: Tensor = _WithSlopes.apply(plain, shortcut, *inputs)
    return value


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Any, shortcut: Shortcut, *inputs: Tensor) -> Tensor:
        value, slopes = shortcut(*inputs)
        ctx.plain = plain
        ctx.save_for_backward(*inputs, *slopes)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs, slopes = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        if torch.is_grad_enabled():
            return None, None, *torch.func.vjp(ctx.plain, *inputs)[1](grad)
        # On a CPU, writing to a new tensor costs several times the arithmetic.
        needed_again = graph_is_retained()
        return None, None, *(slope * grad if needed_again else slope.mul_(grad) for slope in slopes)
