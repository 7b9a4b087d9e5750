from collections.abc import Collection
from typing import Any, cast

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSettings, FitSetup, InputError, Method, State
from spinbench_plugins.methods.variational import (
    Variational,
    accept_first_release_state,
    start_posterior,
    untrained,
)


class PrunedBnn(Variational, Method):
    """Mean field over the weights that pruning kept. The pruned ones stay zero, and cost no KL."""

    version = "1"

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("pruned",)

    def check_setup(self, setup: FitSetup) -> None:
        super().check_setup(setup)
        if setup.settings.layers and not setup.settings.freeze:
            raise InputError("pruned weights outside fit.layers would grow back. Add fit.freeze.")
        traits = untrained(setup).prior_traits()
        if not traits.factorizes:
            raise InputError(
                "it drops the pruned weights' terms of the KL, which needs a prior whose weights "
                "are independent. Choose another prior, or mean-field."
            )

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, MaskedNetwork, trained="pruned")
        pruned = setup.network("pruned")
        kept = [
            (pruned.get_parameter(tensor.name) != 0).flatten() | tensor.is_bias
            for tensor in bnn.tensors()
        ]
        bnn.family_state.get_buffer("kept").copy_(torch.cat(kept))
        return bnn


class MaskedNetwork(BayesianNetwork):
    """A mean-field posterior over the weights marked in `kept`. The others are zero."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.family_state.register_buffer("kept", torch.ones_like(self.mean, dtype=torch.bool))
        accept_first_release_state(self)

    def sample_weights(self) -> Tensor:
        return super().sample_weights() * self._kept()

    def mean_weights(self) -> Tensor:
        return super().mean_weights() * self._kept()

    def kl_terms(self, state: State) -> Tensor:
        return torch.where(self._kept(), super().kl_terms(state), 0)

    def _kept(self) -> Tensor:
        return cast(Tensor, self.family_state.kept)
