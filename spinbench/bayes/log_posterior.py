"""The posterior of a network as one function of one flat vector, for any sampler or optimiser."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.prior import State
from spinbench.errors import InputError
from spinbench.metrics.likelihoods import likelihood_of

_VAGUE_STD = 2.0


class LogPosterior:
    """The log posterior density, up to a constant, of a Bayesian copy of a run's network.

    It is a function of a *point*, a flat vector of `size` numbers. In order, they are:

    1. the weights, each divided by its entry of the prior's `weight_scales` if it has those;
    2. the prior's own parameters. One without a hyperprior gets N(its first value, 2²);
    3. for a regression whose noise is not known, the log of a factor on the network's noise sd.
       The log of that sd, in standardised units, has the prior N(0, 2²).

    All other parameters of the network stay as they are.
    """

    def __init__(self, bnn: BayesianNetwork) -> None:
        if not isinstance(bnn.network, TaskNetwork):
            raise InputError("LogPosterior needs a network from setup.network or spinbench.load.")
        traits = bnn.prior_traits()
        if not traits.has_density:
            raise InputError(
                "the method needs a log density over the weights, and this prior has none. "
                "Choose another prior, or a variational method."
            )
        self._bnn, self._likelihood = bnn, likelihood_of(bnn.network.info)
        self._vague = traits.fitted_parameters
        self._names = (*traits.hyperparameters, *self._vague)
        self._sizes = [len(bnn.mean), *(traits.state[name].numel() for name in self._names)]
        self._log_noise: Tensor | None = getattr(bnn.network, "log_noise", None)
        learns_noise = self._log_noise is not None and self._log_noise.requires_grad
        self.noise_index = sum(self._sizes)
        """Where the noise is in a point. A point may always hold it: 0 changes nothing."""
        self.size = self.noise_index + learns_noise

    def __call__(
        self, point: Tensor, inputs: Tensor, targets: Tensor, observations: float
    ) -> Tensor:
        """Estimated from one batch of a training set that has this many observations."""
        return self.log_prior(point) - observations * self.mean_nll(point, inputs, targets)

    def point_at(self, weights: Tensor) -> Tensor:
        """The point with these weights, and with everything else as the network has it."""
        state = self._bnn.state()
        scales = self._bnn.prior.weight_scales(state)
        moved = weights if scales is None else weights / scales
        noise = weights.new_zeros(self.size - self.noise_index)
        return torch.cat([moved, *(state[name].flatten() for name in self._names), noise]).detach()

    def state(self, point: Tensor) -> State:
        """The prior's tensors, with its parameters as the point has them."""
        state = {name: value.detach() for name, value in self._bnn.state().items()}
        parts = self._parts(point)[1:]
        return state | {n: p.view_as(state[n]) for n, p in zip(self._names, parts, strict=True)}

    def weights(self, point: Tensor) -> Tensor:
        scales = self._bnn.prior.weight_scales(self.state(point))
        return self._parts(point)[0] if scales is None else self._parts(point)[0] * scales

    def network(self, point: Tensor) -> Callable[[Tensor], Tensor]:
        """The network at a point, as a function of inputs."""
        network = self._bnn.with_weights(self.weights(point))
        if self._log_noise is None or len(point) == self.noise_index:
            return network
        return partial(_with_noise_scaled, network, point[-1:])

    def mean_nll(self, point: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        return self._likelihood.loss(self.network(point)(inputs), targets)

    def log_prior(self, point: Tensor) -> Tensor:
        prior, state, moved = self._bnn.prior, self.state(point), self._parts(point)[0]
        if (scales := prior.weight_scales(state)) is None:
            total = prior.joint_log_prob(moved, state)
        else:
            total = prior.joint_log_prob(moved * scales, state) + scales.log().sum()
        for density in prior.log_hyperprior(state).values():
            total = total + density.sum()
        offsets = [state[name] - self._bnn.state()[name].detach() for name in self._vague]
        if self._log_noise is not None and len(point) > self.noise_index:
            offsets.append(self._log_noise.detach() + point[-1])
        for offset in offsets:
            total = total - 0.5 * (offset / _VAGUE_STD).square().sum()
        return total

    def _parts(self, point: Tensor) -> list[Tensor]:
        if len(point) == self._sizes[0]:
            return [point]
        return list(point.split([*self._sizes, len(point) - self.noise_index])[:-1])


def _with_noise_scaled(
    network: Callable[[Tensor], Tensor], log_factor: Tensor, inputs: Tensor
) -> Tensor:
    return network(inputs) * torch.cat([torch.ones_like(log_factor), log_factor.exp()])
