import math

from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Prior, State


class StudentT(Prior):
    """Student's t on every weight; with the default of one degree of freedom, a Cauchy."""

    version = "1"

    df: PositiveFloat = 1.0
    scale: PositiveFloat = 1.0

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        power, width = (self.df + 1) / 2, self.df * self.scale**2
        constant = math.lgamma(power) - math.lgamma(self.df / 2) - math.log(math.pi * width) / 2
        return constant - power * (w.square() / width).log1p()
