from pydantic import PositiveFloat
from torch import Tensor
from torch.distributions import Normal

from spinbench import Posterior, Prior, State


class Gaussian(Prior):
    """N(0, std²) on every weight."""

    version = "1"

    std: PositiveFloat = 1.0

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        return normal_log_prob(w, 0.0, self.std)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, self.std)

    def centered_std(self) -> float:
        return self.std


def normal_log_prob(w: Tensor, mean: Tensor | float, std: Tensor | float) -> Tensor:
    log_prob: Tensor = Normal(mean, std, validate_args=False).log_prob(w)
    return log_prob
