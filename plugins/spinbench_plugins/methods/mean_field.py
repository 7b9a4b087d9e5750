from collections.abc import Mapping
from typing import Literal, cast

from pydantic import Field
from torch import nn

from spinbench import BayesianNetwork, FitSetup, Method
from spinbench_plugins.methods.flipout import FlipoutNetwork
from spinbench_plugins.methods.variational import (
    Variational,
    require_gaussian_draws,
    start_posterior,
)


class MeanField(Variational, Method):
    """Variational inference with a factorised Gaussian posterior, one draw per step."""

    version = "1"

    estimator: Literal["shared", "flipout"] = Field(
        default="shared", exclude_if=lambda e: e == "shared"
    )

    def check_setup(self, setup: FitSetup) -> None:
        if self.estimator == "flipout":
            require_gaussian_draws(setup)

    def build(self, setup: FitSetup) -> nn.Module:
        network_type = FlipoutNetwork if self.estimator == "flipout" else BayesianNetwork
        return start_posterior(setup, network_type=network_type)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        bnn = cast(BayesianNetwork, module)
        by_layer = {
            f"active_share/{name.removeprefix('model.').removesuffix('.weight')}": float(
                units.float().mean()
            )
            for name, units in bnn.active_units().items()
        }
        return {**super().report(bnn), "active_share": bnn.active_share(), **by_layer}
