import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

import spinbench


class ScaleMixture(spinbench.Prior):
    """An even mixture of a wide and a narrow Gaussian (Blundell et al., 2015)."""

    wide: PositiveFloat = 1.0
    narrow: PositiveFloat = 0.05

    def log_prob(self, w: Tensor, state: spinbench.State) -> Tensor:
        wide, narrow = (-0.5 * (w / s).square() - math.log(s) for s in (self.wide, self.narrow))
        return torch.logaddexp(wide, narrow) - math.log(2 * math.sqrt(math.tau))
