"""The posterior of a network as one function of one flat vector, for any sampler or optimiser."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.perceptron import perceptron_nll
from spinbench.bayes.sampling import stack_outputs
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.prior import State
from spinbench.errors import InputError
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.torch_private import unvalidated_distributions

_VAGUE_STD = 2.0


class LogPosterior:
    """The log posterior density, up to a constant, of a Bayesian copy of a run's network.

    It is a function of a *point*, a flat vector of `size` numbers. In order, they are:

    1. the weights, each divided by its entry of the prior's `weight_scales` if it has those;
    2. the prior's own parameters. One without a hyperprior gets N(its first value, 2²);
    3. for a regression whose noise is not known, the log of a factor on the network's noise sd.
       The log of that sd, in standardised units, has the prior N(0, 2²), times the likelihood of
       `noise_rows` imagined rows that are each missed by 1.

    All other parameters of the network stay as they are.
    """

    def __init__(self, bnn: BayesianNetwork, noise_rows: float = 0.0) -> None:
        if not isinstance(bnn.network, TaskNetwork):
            raise InputError("LogPosterior needs a network from setup.network or spinbench.load.")
        traits = bnn.prior_traits()
        if not traits.has_density:
            raise InputError(
                "the method needs a log density over the weights, and this prior has none. "
                "Choose another prior, or a variational method."
            )
        self._bnn, self._likelihood = bnn, likelihood_of(bnn.network.info)
        self._can_batch, self._noise_rows = True, noise_rows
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
        nll, on_outputs = self.batch_terms(point, inputs, targets)
        return self.log_prior(point) + observations * (on_outputs - nll)

    def batch_terms(self, point: Tensor, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Per observation of a batch: the NLL, and the prior's term on the outputs."""
        outputs = self.network(point)(inputs)
        nll = self._likelihood.loss(outputs, targets)
        if not self._bnn.prior.defines("output_log_prob"):
            return nll, torch.zeros_like(nll)
        return nll, self._bnn.mean_output_log_prob(outputs, self.state(point))

    def point_at(self, weights: Tensor, rest: Tensor | None = None) -> Tensor:
        """The point with these weights. All else is as in the point `rest`, or in the network."""
        if rest is None:
            state, noise = self._bnn.state(), weights.new_zeros(self.size - self.noise_index)
            own = [state[name].flatten() for name in self._names]
            return self.point_at(weights, torch.cat([weights, *own, noise])).detach()
        center, scales = self.frame(self.state(rest))
        moved = weights if center is None else weights - center
        return torch.cat([moved if scales is None else moved / scales, rest[len(weights) :]])

    def frame(self, state: State) -> tuple[Tensor | None, Tensor | None]:
        """A weight is the first of these plus the second times its number, if they are there."""
        return None, self._bnn.prior.weight_scales(state)

    def log_volume(self, point: Tensor) -> Tensor:
        """The log of the volume of weights that a unit volume of points stands for."""
        scales = self.frame(self.state(point))[1]
        return point.new_zeros(()) if scales is None else scales.log().sum()

    def _weights_and_scales(self, point: Tensor) -> tuple[Tensor, Tensor | None]:
        (center, scales), numbers = self.frame(self.state(point)), self._parts(point)[0]
        scaled = numbers if scales is None else numbers * scales
        return scaled if center is None else center + scaled, scales

    def state(self, point: Tensor) -> State:
        """The prior's tensors, with its parameters as the point has them."""
        state = {name: value.detach() for name, value in self._bnn.state().items()}
        parts = self._parts(point)[1:]
        return state | {n: p.view_as(state[n]) for n, p in zip(self._names, parts, strict=True)}

    def weights(self, point: Tensor) -> Tensor:
        return self._weights_and_scales(point)[0]

    def network(self, point: Tensor) -> Callable[[Tensor], Tensor]:
        """The network at a point, as a function of inputs."""
        network = self._bnn.with_weights(self.weights(point))
        if self._log_noise is None or len(point) == self.noise_index:
            return network
        return partial(_with_noise_scaled, network, point[-1:])

    def mean_nll(self, point: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        return self._likelihood.loss(self.network(point)(inputs), targets)

    def log_prior(self, point: Tensor) -> Tensor:
        """Without any term on the outputs."""
        return self._weights_and_log_prior(point)[1]

    def _weights_and_log_prior(self, point: Tensor) -> tuple[Tensor, Tensor]:
        prior, state = self._bnn.prior, self.state(point)
        weights, scales = self._weights_and_scales(point)
        total = prior.joint_log_prob(weights, state)
        if scales is not None:
            total = total + scales.log().sum()
        for density in prior.log_hyperprior(state).values():
            total = total + density.sum()
        offsets = [state[name] - self._bnn.state()[name].detach() for name in self._vague]
        if self._log_noise is not None and len(point) > self.noise_index:
            offsets.append(log_noise := self._log_noise.detach() + point[-1])
            if self._noise_rows:
                total = total - self._noise_rows * (log_noise + 0.5 * (-2 * log_noise).exp())
        for offset in offsets:
            total = total - 0.5 * (offset / _VAGUE_STD).square().sum()
        return weights, total

    def on_all_rows(
        self, inputs: Tensor, targets: Tensor, compiled: bool
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A function from rows of points to each one's mean NLL, and its whole log prior."""

        def of_one(point: Tensor) -> tuple[Tensor, Tensor]:
            nll, on_outputs = self.batch_terms(point, inputs, targets)
            return nll, self.log_prior(point) + len(inputs) * on_outputs

        needs_outputs = self._bnn.prior.defines("output_log_prob")
        mean_nll = compiled and not needs_outputs and perceptron_nll(self._bnn, inputs, targets)
        if not mean_nll:
            return partial(self.for_each, of_one)

        def of_perceptrons(points: Tensor) -> tuple[Tensor, Tensor]:
            weights, log_prior = self.for_each(self._weights_and_log_prior, points)
            return mean_nll(weights, points[:, self.noise_index :].sum(1)), log_prior

        return of_perceptrons

    def for_each(self, function: Callable[..., Any], *rows: Tensor) -> Any:
        """`function` of each row of these tensors, such as each chain's point, in one batch."""
        with unvalidated_distributions():
            if self._can_batch:
                try:
                    return torch.vmap(function)(*rows)
                except (RuntimeError, ValueError):
                    # A model or a prior that branches on values.
                    self._can_batch = False
            return stack_outputs(*(function(*each) for each in zip(*rows, strict=True)))

    def _parts(self, point: Tensor) -> list[Tensor]:
        if len(point) == self._sizes[0]:
            return [point]
        return list(point.split([*self._sizes, len(point) - self.noise_index])[:-1])


def _with_noise_scaled(
    network: Callable[[Tensor], Tensor], log_factor: Tensor, inputs: Tensor
) -> Tensor:
    return network(inputs) * torch.cat([torch.ones_like(log_factor), log_factor.exp()])
