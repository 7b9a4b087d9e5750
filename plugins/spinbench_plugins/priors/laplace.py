import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, State, with_slopes


class Laplace(Prior):
    """Laplace(0, scale) on every weight.

    KL = log(2 scale) + E|w| / scale - entropy, where for w ~ N(m, s²) and z = m / (s √2),
    E|w| = s √(2/π) exp(-z²) + m erf(z).
    """

    version = "1"

    scale: PositiveFloat = 1.0

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return -w.abs() / self.scale - math.log(2 * self.scale)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return with_slopes(self._kl, self._kl_and_slopes, q.mean, q.std)

    def _kl(self, mean: Tensor, std: Tensor) -> Tensor:
        z = mean / (std * math.sqrt(2))
        magnitude = std * math.sqrt(2 / math.pi) * torch.exp(-z.square()) + mean * z.erf()
        return magnitude / self.scale - std.log() + self._constant()

    def _kl_and_slopes(self, mean: Tensor, std: Tensor) -> tuple[Tensor, list[Tensor]]:
        z = (mean / std).div_(math.sqrt(2))
        # Clamped, as results near the smallest float take a slow path.
        by_std = z.square().clamp_(max=50).neg_().exp_().mul_(math.sqrt(2 / math.pi) / self.scale)
        by_mean = z.erf_().div_(self.scale)
        value = std.log().neg_().addcmul_(std, by_std).addcmul_(mean, by_mean)
        by_std.addcdiv_(std.new_ones(()), std, value=-1)
        return value.add_(self._constant()), [by_mean, by_std]

    def _constant(self) -> float:
        return math.log(2 * self.scale) - 0.5 * math.log(2 * math.pi * math.e)
