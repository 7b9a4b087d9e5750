import math

import torch
from torch import Tensor

from spinbench import Gain, Posterior, Prior, Scale, State, Weights, with_slopes


class Laplace(Prior):
    """Laplace(0, scale) on every weight. A `scale` of "fan-in" is gain / √(a unit's inputs).

    KL = log(2 scale) + E|w| / scale - entropy, where for w ~ N(m, s²) and z = m / (s √2),
    E|w| = s √(2/π) exp(-z²) + m erf(z).
    """

    version = "1"

    scale: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        if self.scale != "fan-in":
            return {}
        return {"scale": weights.spread(weights.scales(self.scale, self.gain))}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        if self.scale == "fan-in":
            return -w.abs() / state["scale"] - (2 * state["scale"]).log()
        return -w.abs() / self.scale - math.log(2 * self.scale)

    def kl(self, q: Posterior, state: State) -> Tensor:
        if self.scale == "fan-in":
            q = q.divided(state["scale"])
        return with_slopes(self._kl, self._kl_and_slopes, q.mean, q.std)

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        first, second = like.new_empty(2, len(like)).exponential_()
        drawn: Tensor = (first - second) * (
            state["scale"] if self.scale == "fan-in" else self.scale
        )
        return drawn

    def _kl(self, mean: Tensor, std: Tensor) -> Tensor:
        z = mean / (std * math.sqrt(2))
        magnitude = std * math.sqrt(2 / math.pi) * torch.exp(-z.square()) + mean * z.erf()
        return magnitude / self._common_scale() - std.log() + self._constant()

    def _kl_and_slopes(self, mean: Tensor, std: Tensor) -> tuple[Tensor, list[Tensor]]:
        z, scale = (mean / std).div_(math.sqrt(2)), self._common_scale()
        # Clamped, as results near the smallest float take a slow path.
        by_std = z.square().clamp_(max=50).neg_().exp_().mul_(math.sqrt(2 / math.pi) / scale)
        by_mean = z.erf_().div_(scale)
        value = std.log().neg_().addcmul_(std, by_std).addcmul_(mean, by_mean)
        by_std.addcdiv_(std.new_ones(()), std, value=-1)
        return value.add_(self._constant()), [by_mean, by_std]

    def _common_scale(self) -> float:
        """What remains once any fan-in scale has been divided out."""
        return 1.0 if self.scale == "fan-in" else self.scale

    def _constant(self) -> float:
        return math.log(2 * self._common_scale()) - 0.5 * math.log(2 * math.pi * math.e)
