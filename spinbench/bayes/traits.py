"""What a prior offers, so that a method can tell whether it is able to fit it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from spinbench.contracts.posterior import Posterior
from spinbench.contracts.prior import Prior, State
from spinbench.contracts.weights import Weights


@dataclass(frozen=True)
class PriorTraits:
    """The properties of a prior on one network, whose flat `weights` have tensors of `sizes`."""

    prior: Prior
    state: State
    weights: Tensor
    sizes: tuple[int, ...]

    @property
    def draws_its_own_way(self) -> bool:
        """Whether it replaces the Gaussian draws of a variational posterior, as gates do."""
        return self.defines("sample")

    @property
    def has_density(self) -> bool:
        """Whether it has a log density over the weights that the network computes with."""
        defined = self.defines("log_prob") or self.defines("joint_log_prob")
        return defined and not self.draws_its_own_way

    @property
    def has_kl_per_weight(self) -> bool:
        """False where a joint density is all that there is, so that only the KL's sum is known."""
        return self.defines("kl") or not self.defines("joint_log_prob")

    @property
    def has_own_draws(self) -> bool:
        return self.defines("draw_weights")

    @cached_property
    def factorizes(self) -> bool:
        """Whether the weights are independent. It is tested, as a false claim gives wrong KLs."""
        if not self.prior.factorizes or self.defines("joint_log_prob"):
            return False
        if self.defines("log_prob"):
            return _is_elementwise(lambda w: self.prior.log_prob(w, self.state), self.weights)
        return _is_elementwise(self._seeded_kl, self.weights)

    @cached_property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names in `state` that have a hyperprior."""
        with torch.no_grad():
            densities = self.prior.log_hyperprior(self.state)
        for name, density in densities.items():
            if not isinstance(self.state.get(name), nn.Parameter):
                raise ValueError(
                    f"log_hyperprior names '{name}', which setup must make a Parameter"
                )
            if density.shape != self.state[name].shape:
                raise ValueError(f"log_hyperprior must give one value per element of '{name}'")
        return tuple(densities)

    @cached_property
    def fitted_parameters(self) -> tuple[str, ...]:
        """The names of the prior's parameters that have no hyperprior, and so follow the data."""
        others = [
            name
            for name, value in self.state.items()
            if isinstance(value, nn.Parameter) and name not in self.hyperparameters
        ]
        if not others or self.draws_its_own_way:
            return ()
        if not self.has_density:
            return tuple(others)
        # A parameter that the density ignores belongs to the prior's own variational posterior.
        with torch.enable_grad():
            probes = {name: self.state[name].detach().requires_grad_() for name in others}
            w = self.weights.detach().requires_grad_()
            density = self.prior.joint_log_prob(w, {**self.state, **probes})
            slopes = torch.autograd.grad(density, list(probes.values()), allow_unused=True)
        return tuple(name for name, slope in zip(others, slopes, strict=True) if slope is not None)

    def defines(self, hook: str) -> bool:
        """Whether the prior has its own version of one of `Prior`'s methods."""
        return getattr(type(self.prior), hook) is not getattr(Prior, hook)

    def _seeded_kl(self, mean: Tensor) -> Tensor:
        with torch.random.fork_rng([mean.device] if mean.is_cuda else []):
            q = Posterior(mean, torch.full_like(mean, 0.1), self.sizes, training=False)
            return self.prior.kl(q, self.state)


def is_data_dependent(prior: Prior) -> bool:
    """Whether a prior will see the training data, as far as that is known before its fit."""
    if prior.needs or type(prior).setup is Prior.setup:
        return bool(prior.needs)
    shapes = tuple(map(torch.Size, [(2, 2, 3, 3), (2,), (2, 2), (2,)]))
    sizes = tuple(shape.numel() for shape in shapes)
    is_bias = torch.tensor([False, True, False, True]).repeat_interleave(torch.tensor(sizes))
    names = ("0.weight", "0.bias", "1.weight", "1.bias")
    weights = Weights(torch.linspace(-1, 1, sum(sizes)), is_bias, names, shapes)
    try:
        with torch.random.fork_rng([]):
            state = prior.setup(weights)
        return bool(PriorTraits(prior, state, weights.values, sizes).fitted_parameters)
    except Exception:
        # A prior made for one architecture may fail on this stand-in. Its fit will tell.
        return False


@torch.no_grad()
def _is_elementwise(function: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Any two positions differ in some bit, so moving those with one bit tests every pair."""
    before, positions = function(x), torch.arange(len(x), device=x.device)
    for bit in range(len(x).bit_length()):
        has_bit = (positions >> bit & 1).bool()
        for moved in (has_bit, ~has_bit):
            after = function(x + 0.37 * moved)
            if not torch.allclose(after[~moved], before[~moved], rtol=0, atol=0, equal_nan=True):
                return False
    return True
