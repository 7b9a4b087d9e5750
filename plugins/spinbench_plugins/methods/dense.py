from collections.abc import Collection

from torch import nn

from spinbench import FitSettings, FitSetup, Method


class Dense(Method):
    """The trained dense network, as it is."""

    version = "1"
    takes_prior = False
    reads = ()

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",)

    def build(self, setup: FitSetup) -> nn.Module:
        return setup.network("dense")
