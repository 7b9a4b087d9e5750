"""The variational posterior of a prior's hyperparameters: a Gaussian around each one's value."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spinbench.contracts.prior import Prior, State

_INITIAL_LOG_SPREAD = math.log(0.1)


class HyperDraw(NamedTuple):
    """A prior's state with its hyperparameters drawn, and that draw's estimate of their KL."""

    state: State
    kl: Tensor


def spreads(state: State, names: Sequence[str]) -> State:
    """The log sd of each named hyperparameter's posterior, at its start."""
    return {
        f"{name}_log_spread": nn.Parameter(torch.full_like(state[name], _INITIAL_LOG_SPREAD))
        for name in names
    }


def draw(prior: Prior, state: State, holder: nn.Module, names: Sequence[str]) -> HyperDraw:
    """`holder` has the parameters that `spreads` made."""
    drawn, entropies = dict(state), []
    for name in names:
        log_spread = getattr(holder, f"{name}_log_spread").to(state[name].dtype)
        drawn[name] = state[name] + log_spread.exp() * torch.randn_like(log_spread)
        entropies.append((log_spread + 0.5 * math.log(2 * math.pi * math.e)).sum())
    densities = prior.log_hyperprior(drawn)
    log_densities = [densities[name].sum() for name in names]
    return HyperDraw(drawn, -torch.stack([*entropies, *log_densities]).sum())
