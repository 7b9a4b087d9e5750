from pydantic import NegativeFloat, PositiveFloat
from torch import Tensor
from torch.distributions import Normal

from spinbench import Gain, InputError, Posterior, Prior, Scale, State, Weights


class Dirclip(Prior):
    """N(0, std²), times a Dirichlet density on each training row's class probabilities.

    An `alpha` below 1 favours confident predictions. Log probabilities are clipped at `clip`, which
    keeps the density bounded. Marek, Paige and Izmailov, 2024, who find it unstable below 0.8.
    """

    version = "1"

    alpha: PositiveFloat = 0.9
    clip: NegativeFloat = -10.0
    std: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        if weights.data and weights.data.kind != "classification":
            raise InputError("it is a prior on each row's class probabilities. Choose another.")
        return {"std": weights.spread(weights.scales(self.std, self.gain))}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        log_prob: Tensor = Normal(0.0, state["std"], validate_args=False).log_prob(w)
        return log_prob

    def output_log_prob(self, outputs: Tensor, state: State) -> Tensor:
        return (self.alpha - 1) * outputs.log_softmax(-1).clamp(min=self.clip).sum(-1)

    def kl(self, q: Posterior, state: State) -> Tensor:
        return q.kl_to_normal(0.0, state["std"])
