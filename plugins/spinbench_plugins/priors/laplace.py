import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Posterior, Prior, State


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
        z = q.mean / (q.std * math.sqrt(2))
        magnitude = q.std * math.sqrt(2 / math.pi) * torch.exp(-z.square()) + q.mean * z.erf()
        return math.log(2 * self.scale) + magnitude / self.scale - q.entropy()
