"""The baselines that are a trained network as it is."""

from collections.abc import Collection

from torch import nn

from spinbench import FitSettings, FitSetup, Method


class Dense(Method):
    """The trained dense network, as it is."""

    version = "1"
    takes_prior = False
    runs_on_features = True
    reads = ()

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",)

    def build(self, setup: FitSetup) -> nn.Module:
        return setup.network("dense")


class Sparse(Method):
    """The pruned and fine-tuned network, as it is."""

    version = "1"
    takes_prior = False
    runs_on_features = True
    reads = ()

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("pruned",)

    def build(self, setup: FitSetup) -> nn.Module:
        return setup.network("pruned")
