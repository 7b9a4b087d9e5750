"""The contract of a prior. Every tensor here is flat, with one element per weight."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import torch
from torch import Tensor

from spinbench.contracts.plugin import Plugin
from spinbench.contracts.slopes import with_slopes
from spinbench.torch_private import runs_eagerly

State: TypeAlias = Mapping[str, Tensor]
"""The tensors that a prior's `setup` returned, on the network's device."""


@dataclass(frozen=True)
class Weights:
    """The convolution and linear weights and biases of a network, laid end to end."""

    values: Tensor
    is_bias: Tensor
    names: tuple[str, ...]
    shapes: tuple[torch.Size, ...]


@dataclass(frozen=True)
class Posterior:
    """The factorised Gaussian q(w). `sizes` counts the elements of each tensor in it."""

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
        return self.std.log() + 0.5 * math.log(2 * math.pi * math.e)

    def kl_to_normal(self, mean: Tensor | float, std: Tensor | float) -> Tensor:
        """KL(q || N(mean, std²))."""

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


class Prior(Plugin):
    """A prior over weights. Define `log_prob`, or `kl` where there is a closed form."""

    needs: ClassVar[Literal["dense", "pruned"] | None] = None
    """The trained network that `setup` is shown. Needing one marks a prior as data-dependent."""

    def setup(self, weights: Weights) -> State:
        """Tensors to keep with the network. Those that are `nn.Parameter`s are trained."""
        return {}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        """The log density of each element of `w`, whose last axis runs over the weights."""
        raise NotImplementedError(f"{type(self).__name__} defines no log_prob")

    def kl(self, q: Posterior, state: State) -> Tensor:
        """Each weight's share of KL(q || prior). By default: exact entropy, and 10 draws."""
        draws = q.sample(10)
        log_prob = self.log_prob(draws, state)
        if log_prob.shape != draws.shape:
            raise ValueError(
                f"{type(self).__name__}.log_prob must return one value per element of w: "
                f"shape {tuple(draws.shape)}, not {tuple(log_prob.shape)}"
            )
        return -q.entropy() - log_prob.mean(0)

    def sample(self, q: Posterior, state: State) -> Tensor:
        """One draw of the weights for a forward pass."""
        return q.sample()

    def posterior_mean(self, q: Posterior, state: State) -> Tensor:
        """The expectation of `sample`."""
        return q.mean

    def start(self, state: State) -> tuple[Tensor, Tensor] | None:
        """The means and sds at which q starts, for a prior that insists on its own."""
        return None

    def centered_std(self) -> float | None:
        """The sd of a prior that is one zero-mean Gaussian, for which active units are counted."""
        return None
