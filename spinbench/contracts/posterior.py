"""The mean-field posterior, as a prior's closed forms are handed it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from spinbench.contracts.slopes import with_slopes
from spinbench.torch_private import runs_eagerly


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

    def spread(self, per_tensor: Tensor) -> Tensor:
        """Repeat one value per tensor for each of that tensor's weights."""
        pairs = zip(per_tensor.unbind(), self.sizes, strict=True)
        return torch.cat([value.expand(size) for value, size in pairs])
