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
    untrained,
)


class MeanField(Variational, Method):
    """Variational inference with a factorised Gaussian posterior, one draw per step."""

    version = "1"

    estimator: Literal["shared", "flipout"] = Field(
        default="shared", exclude_if=lambda e: e == "shared"
    )

    def check_setup(self, setup: FitSetup) -> None:
        super().check_setup(setup)
        if self.estimator == "flipout":
            require_gaussian_draws(untrained(setup))

    def build(self, setup: FitSetup) -> nn.Module:
        family = FlipoutNetwork if self.estimator == "flipout" else BayesianNetwork
        return start_posterior(setup, family)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        bnn = cast(BayesianNetwork, module)
        columns = {**super().report(bnn), "active_share": bnn.active_share()}
        for name, units in bnn.active_units().items():
            layer = name.removeprefix("model.").removesuffix(".weight")
            columns[f"active_share/{layer}"] = units.float().mean().item()
        return columns
