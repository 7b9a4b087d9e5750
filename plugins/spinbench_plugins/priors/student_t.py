import math
from functools import partial

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, State, with_slopes

_DRAWS = 10


class StudentT(Prior):
    """Student's t on every weight; with the default of one degree of freedom, a Cauchy."""

    version = "1"

    df: PositiveFloat = 1.0
    scale: PositiveFloat = 1.0

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        peak, power, width = self._shape()
        return peak - power * (w.square() / width).log1p()

    def kl(self, q: Posterior, state: State) -> Tensor:
        inherited = type(self).log_prob is StudentT.log_prob
        if not (inherited and q.training and torch.is_grad_enabled()):
            return super().kl(q, state)
        # Ten windows on one vector of noise. Each weight still gets ten independent draws, so its
        # gradient has the distribution that it would have with ten vectors.
        noise = q.noise(len(q.mean) + _DRAWS - 1).unfold(0, len(q.mean), 1)
        return with_slopes(
            partial(self._kl, noise), partial(self._kl_and_slopes, noise), q.mean, q.std
        )

    def _kl(self, noise: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        entropy = std.log() + 0.5 * math.log(2 * math.pi * math.e)
        return -entropy - self.log_prob(mean + std * noise, {}).mean(0)

    def _kl_and_slopes(
        self, noise: Tensor, mean: Tensor, std: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        peak, power, width = self._shape()
        one = mean.new_ones(())
        w, even, odd = (torch.empty_like(mean) for _ in range(3))
        logs, by_mean, by_std = (torch.zeros_like(mean) for _ in range(3))
        for pair in noise.split(2):
            for draw, base in zip(pair, (even, odd), strict=True):
                torch.addcmul(mean, std, draw, out=w)
                w.div_(torch.addcmul(one, w, w, value=1 / width, out=base))
                by_mean.add_(w)
                by_std.addcmul_(w, draw)
            logs.add_(even.mul_(odd).log_())
        value = logs.mul_(power / _DRAWS).sub_(torch.log(std, out=w))
        value.sub_(peak + 0.5 * math.log(2 * math.pi * math.e))
        factor = 2 * power / (width * _DRAWS)
        return value, [by_mean.mul_(factor), by_std.mul_(factor).addcdiv_(one, std, value=-1)]

    def _shape(self) -> tuple[float, float, float]:
        """The log density is peak - power log(1 + w² / width)."""
        power, width = (self.df + 1) / 2, self.df * self.scale**2
        peak = math.lgamma(power) - math.lgamma(self.df / 2) - math.log(math.pi * width) / 2
        return peak, power, width
