import math
from functools import partial

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Gain, Posterior, Prior, Scale, State, Weights, with_slopes

_DRAWS = 10


class StudentT(Prior):
    """Student's t on every weight; with the default of one degree of freedom, a Cauchy.

    A `scale` of "fan-in" is gain / √(a unit's inputs).
    """

    version = "1"

    df: PositiveFloat = 1.0
    scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        if self.scale != "fan-in":
            return {}
        return {"scale": weights.spread(weights.scales(self.scale, self.gain))}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        if self.scale == "fan-in":
            return self._common_log_prob(w / state["scale"]) - state["scale"].log()
        return self._common_log_prob(w)

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        standard = torch.distributions.StudentT(torch.full_like(like, self.df)).sample()
        return standard * (state["scale"] if self.scale == "fan-in" else self.scale)

    def kl(self, q: Posterior, state: State) -> Tensor:
        inherited = type(self).log_prob is StudentT.log_prob
        if not (inherited and q.training and torch.is_grad_enabled()):
            return super().kl(q, state)
        if self.scale == "fan-in":
            q = q.divided(state["scale"])
        # Ten windows on one vector of noise. Each weight still gets ten independent draws, so its
        # gradient has the distribution that it would have with ten vectors.
        noise = q.noise(len(q.mean) + _DRAWS - 1).unfold(0, len(q.mean), 1)
        return with_slopes(
            partial(self._kl, noise), partial(self._kl_and_slopes, noise), q.mean, q.std
        )

    def _common_log_prob(self, w: Tensor) -> Tensor:
        """The density once any fan-in scale has been divided out."""
        peak, power, width = self._shape()
        return peak - power * (w.square() / width).log1p()

    def _kl(self, noise: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        entropy = std.log() + 0.5 * math.log(2 * math.pi * math.e)
        return -entropy - self._common_log_prob(mean + std * noise).mean(0)

    def _kl_and_slopes(
        self, noise: Tensor, mean: Tensor, std: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """`_kl` and its derivatives, a draw at a time so that everything stays in the cache."""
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
        scale = 1.0 if self.scale == "fan-in" else self.scale
        power, width = (self.df + 1) / 2, self.df * scale**2
        peak = math.lgamma(power) - math.lgamma(self.df / 2) - math.log(math.pi * width) / 2
        return peak, power, width
