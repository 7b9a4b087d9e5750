import math

from torch import nn

from spinbench import BayesianNetwork, FitSetup, Method
from spinbench_plugins.methods.variational import Variational, start_posterior


class FixedVariance(Variational, Method):
    """Weight noise: mean field whose sds stay where they start, at `fit.init_std`."""

    version = "1"

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup, BayesianNetwork)
        bnn.rho.requires_grad_(False)
        if bnn.prior.start(bnn.state()) is None:
            # A random start scatters them.
            std = setup.settings.init_std
            bnn.rho.fill_(std + math.log(-math.expm1(-std)))
        return bnn
