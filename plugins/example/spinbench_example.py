import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

import spinbench


class HyperbolicSecant(spinbench.Prior):
    """The density 1 / (π scale cosh(w / scale)): round at zero, with a Laplace's tails."""

    scale: PositiveFloat = 1.0

    def log_prob(self, w: Tensor, state: spinbench.State) -> Tensor:
        z = w / self.scale
        return math.log(2 / (math.pi * self.scale)) - torch.logaddexp(z, -z)
