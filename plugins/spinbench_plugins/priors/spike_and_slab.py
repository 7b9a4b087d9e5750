import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import Posterior, Prior, State, Weights

Probability = Annotated[float, Field(gt=0, lt=1)]


class SpikeAndSlab(Prior):
    """Each weight is N(0, slab_std²) with probability `inclusion`, and otherwise zero.

    Each weight learns its own inclusion probability α, and
    KL = KL(Bernoulli(α) || Bernoulli(inclusion)) + α KL(q || slab).
    Gates multiply the weights: binary Concrete ones in training, so that the data move α,
    and hard ones in prediction.
    """

    version = "1"

    inclusion: Probability = 0.5
    slab_std: PositiveFloat = 1.0
    init_inclusion: Probability = 0.99
    gate_temperature: PositiveFloat = 0.5

    def setup(self, weights: Weights) -> State:
        logit = math.log(self.init_inclusion / (1 - self.init_inclusion))
        return {"logit": nn.Parameter(torch.full_like(weights.values, logit))}

    def kl(self, q: Posterior, state: State) -> Tensor:
        logit, slab = state["logit"], q.kl_to_normal(0.0, self.slab_std)
        included = logit.sigmoid()
        if_included = F.logsigmoid(logit) - math.log(self.inclusion) + slab
        if_not = F.logsigmoid(-logit) - math.log1p(-self.inclusion)
        return included * if_included + (1 - included) * if_not

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return (torch.rand_like(like) < self.inclusion) * self.slab_std * torch.randn_like(like)

    def sample(self, q: Posterior, state: State) -> Tensor:
        noisy = torch.rand_like(q.mean).logit_(eps=1e-7) + state["logit"]
        gate = noisy.div_(self.gate_temperature).sigmoid_() if q.training else noisy > 0
        return q.sample() * gate

    def posterior_mean(self, q: Posterior, state: State) -> Tensor:
        return q.mean * state["logit"].sigmoid()
