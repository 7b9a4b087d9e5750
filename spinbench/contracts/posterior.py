"""The mean-field posterior as a prior is handed it, and closed-form gradients of its KL."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from spinbench.torch_private import graph_is_retained, runs_eagerly

Shortcut = Callable[..., tuple[Tensor, Sequence[Tensor]]]


@dataclass(frozen=True)
class Posterior:
    """The factorised Gaussian q(w), as flat vectors. `sizes` counts each tensor's elements."""

    mean: Tensor
    std: Tensor
    sizes: tuple[int, ...]
    training: bool

    def sample(self, *leading: int) -> Tensor:
        """Reparameterised draws, of shape `(*leading, weights)`."""
        scaled = self.std * self.noise(*leading, len(self.mean))
        return scaled.add_(self.mean) if runs_eagerly() else scaled + self.mean

    def noise(self, *shape: int) -> Tensor:
        """Standard normal numbers."""
        return torch.randn(shape, dtype=self.mean.dtype, device=self.mean.device)

    def entropy(self) -> Tensor:
        """Of each weight, in nats."""
        return self.std.log() + 0.5 * math.log(2 * math.pi * math.e)

    def kl_to_normal(self, mean: Tensor | float, std: Tensor | float) -> Tensor:
        """KL(q || N(mean, std²)) of each weight."""

        def plain(own_mean: Tensor, own_std: Tensor) -> Tensor:
            ratio = own_std / std
            return 0.5 * (ratio.square() + ((own_mean - mean) / std).square() - 1) - ratio.log()

        def shortcut(own_mean: Tensor, own_std: Tensor) -> tuple[Tensor, list[Tensor]]:
            ratio, z = own_std / std, (own_mean - mean).div_(std)
            value = ratio.log().addcmul_(ratio, ratio, value=-0.5).addcmul_(z, z, value=-0.5)
            by_std = ratio.div_(std).addcdiv_(z.new_ones(()), own_std, value=-1)
            return torch.sub(z.new_full((), -0.5), value, out=value), [z.div_(std), by_std]

        given = [value for value in (mean, std) if isinstance(value, Tensor)]
        if any(value.requires_grad or value.shape != self.mean.shape for value in given):
            return plain(self.mean, self.std)
        return with_slopes(plain, shortcut, self.mean, self.std)

    def divided(self, scale: Tensor) -> "Posterior":
        """The posterior of w / scale. Dividing a prior alike leaves their KL as it was."""
        return replace(self, mean=self.mean / scale, std=self.std / scale)

    def spread(self, per_tensor: Tensor) -> Tensor:
        """Repeat one value per tensor for each of that tensor's weights."""
        pairs = zip(per_tensor.unbind(), self.sizes, strict=True)
        return torch.cat([value.expand(size) for value, size in pairs])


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
