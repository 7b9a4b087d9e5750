from torch import nn

from spinbench import FitSetup, Method
from spinbench_plugins.methods.variational import Variational, start_posterior


class FixedVariance(Variational, Method):
    """Weight noise: mean field whose sds stay where they start, at `fit.init_std`."""

    version = "1"

    def build(self, setup: FitSetup) -> nn.Module:
        bnn = start_posterior(setup)
        bnn.rho.requires_grad_(False)
        return bnn
