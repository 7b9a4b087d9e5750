"""A prior whose width is learned, so that only its shape is left to the author."""

import math
from collections.abc import Mapping
from itertools import product

import torch
from torch import Tensor, nn

from spinbench.bayes.sampling import seed_generators
from spinbench.bayes.traits import PriorTraits, draw_elementwise
from spinbench.contracts.posterior import Posterior
from spinbench.contracts.prior import Prior, State
from spinbench.contracts.weights import Weights, spread_groups
from spinbench.errors import InputError

LOG_SCALE = "learned_log_scale"
"""In the state: each tensor's log scale, less the centre of its hyperprior."""
_PREFIX, _CENTER, _CENTRAL_STD = "learned_", "learned_center", "learned_central_std"
_HYPERPRIOR_STD = 1.5
_NORMAL_MEDIAN_MAGNITUDE = 0.67449
_NUMBERS_DRAWN, _FEWEST_DRAWS, _MOST_DRAWS = 2**22, 16, 1000
_WIDEST_LOG_FACTOR, _FACTORS, _REFINEMENTS = 16.0, 33, 3


class LearnedScale(Prior):
    """Each tensor is s u, where u follows the `written` prior, and log s ~ N(log s₀, 1.5²).

    s₀ gives a weight the median magnitude of N(0, 2 / fan-in), and a bias that of N(0, 1).
    """

    written: Prior

    def defines(self, hook: str) -> bool:
        is_added = hook in ("setup", "log_hyperprior", "weight_scales")
        return is_added or self.written.defines(hook)

    def setup(self, weights: Weights) -> State:
        state, like = self.written.setup(weights), weights.values
        sizes = tuple(tensor.shape.numel() for tensor in weights)
        traits = PriorTraits(self.written, state, like, sizes)
        if not traits.has_density:
            raise InputError(
                "learn_scale needs a log density over the weights, and this prior has none. "
                "Give its entry fit = { learn_scale = false }."
            )
        stds = like.new_tensor(weights.scales("fan-in", math.sqrt(2)))
        with torch.random.fork_rng([like.device] if like.is_cuda else []), torch.no_grad():
            seed_generators(0, like.device)
            center = (stds * _NORMAL_MEDIAN_MAGNITUDE / _median_magnitudes(traits)).log()
        if not center.isfinite().all():
            raise InputError("this prior has no median to scale by. Set learn_scale to false.")
        groups = {_PREFIX + name: shape for name, shape in weights.groups().items()}
        own = {
            LOG_SCALE: nn.Parameter(torch.zeros_like(center)),
            _CENTER: center,
            _CENTRAL_STD: stds,
        }
        return {**state, **groups, **own}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        log_scale = self._by_weight(log_scales(state), state)
        return self.written.log_prob(w / log_scale.exp(), written_state(state)) - log_scale

    def joint_log_prob(self, w: Tensor, state: State) -> Tensor:
        log_scale = self._by_weight(log_scales(state), state)
        density = self.written.joint_log_prob(w / log_scale.exp(), written_state(state))
        return density - log_scale.sum()

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        z = state[LOG_SCALE] / _HYPERPRIOR_STD
        own = -0.5 * z.square() - math.log(_HYPERPRIOR_STD * math.sqrt(math.tau))
        return {**self.written.log_hyperprior(written_state(state)), LOG_SCALE: own}

    def output_log_prob(self, outputs: Tensor, state: State) -> Tensor:
        return self.written.output_log_prob(outputs, written_state(state))

    def kl(self, q: Posterior, state: State) -> Tensor:
        return self.written.kl(q.divided(self.scales(state)), written_state(state))

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        log_scale = state[_CENTER] + _HYPERPRIOR_STD * torch.randn_like(state[_CENTER])
        drawn = self.written.draw_weights(like, written_state(state))
        return drawn * self._by_weight(log_scale.exp(), state)

    def weight_scales(self, state: State) -> Tensor:
        written = self.written.weight_scales(written_state(state))
        return self.stds(state) if written is None else self.scales(state) * written

    def start(self, state: State) -> tuple[Tensor, Tensor] | None:
        start, scales = self.written.start(written_state(state)), self.scales(state)
        return start and (start[0] * scales, start[1] * scales)

    def scales(self, state: State) -> Tensor:
        """Each weight's s."""
        return self._by_weight(log_scales(state).exp(), state)

    def stds(self, state: State) -> Tensor:
        """For each weight, the sd of the Gaussian that has its median magnitude."""
        return self._by_weight(state[_CENTRAL_STD] * state[LOG_SCALE].exp(), state)

    def _by_weight(self, per_tensor: Tensor, state: State) -> Tensor:
        own = {n.removeprefix(_PREFIX): t for n, t in state.items() if n.startswith(_PREFIX)}
        return spread_groups(per_tensor, own)


def with_learned_scale(prior: Prior | None, wanted: bool) -> Prior | None:
    """A prior that is built from a trained network is left alone."""
    return LearnedScale(written=prior) if prior and wanted and not prior.needs else prior


def log_scales(state: State) -> Tensor:
    return state[_CENTER] + state[LOG_SCALE]


def written_state(state: State) -> State:
    """What the written prior's own `setup` returned."""
    own = (LOG_SCALE, _CENTER, _CENTRAL_STD, f"{_PREFIX}layout_")
    return {name: tensor for name, tensor in state.items() if not name.startswith(own)}


def _median_magnitudes(traits: PriorTraits) -> Tensor:
    """Of each tensor. Without `draw_weights`, hyperparameters are held where they start."""
    prior, state, like = traits.prior, traits.state, traits.weights
    count = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _NUMBERS_DRAWN // len(like)))
    if traits.has_own_draws:
        draws = torch.stack([prior.draw_weights(like, state) for _ in range(count)])
    elif traits.factorizes:
        draws = draw_elementwise(lambda w: prior.log_prob(w, state), [like], count)[0]
    else:
        return _NORMAL_MEDIAN_MAGNITUDE * _likeliest_stds(traits)
    return torch.stack([part.abs().median() for part in draws.split(traits.sizes, 1)])


def _likeliest_stds(traits: PriorTraits) -> Tensor:
    """For a joint density without draws: each tensor's sd in the Gaussian that fits it best."""
    direction = torch.randn_like(traits.weights)
    parts = [part.div_(part.square().mean().sqrt()) for part in direction.split(traits.sizes)]
    stds = direction.new_ones(len(parts))
    # First all the tensors together, and then each alone, on ever finer grids.
    moves = [torch.ones_like(stds), *torch.eye(len(parts)).to(stds)]
    for move, refinement in product(moves, range(_REFINEMENTS)):
        reach = _WIDEST_LOG_FACTOR / 16**refinement
        tried = stds * (torch.linspace(-reach, reach, _FACTORS).to(stds)[:, None] * move).exp()
        spread = tried.repeat_interleave(torch.tensor(traits.sizes, device=stds.device), 1)
        fit = traits.prior.joint_log_prob(spread * direction, traits.state) + spread.log().sum(1)
        stds = tried[fit.nan_to_num(-math.inf).argmax()]
    return stds
