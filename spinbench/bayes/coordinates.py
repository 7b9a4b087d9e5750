"""Coordinates in which a hierarchical posterior is about as wide everywhere.

Where a prior's scale is small, its weights are squeezed into a funnel, unless they are measured in
units of that scale. But where the data hold a weight fast, those units would tie the scale down. So
each weight is measured in units of its sd given both: (1 / scale² + stiffness)^(-1/2).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from spinbench.bayes.learned_scale import LearnedScale, written_state
from spinbench.bayes.log_posterior import LogPosterior
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.traits import PriorTraits
from spinbench.contracts.prior import State

Frame = tuple[Tensor | None, Tensor | None]
_PROBES = (-1.3, 0.4, 2.1)


class Coordinates(LogPosterior):
    """A `LogPosterior` whose points measure the weights in units that suit a sampler.

    `stiffness` is the likelihood's curvature along each weight. The sampler keeps it up to date
    during its warm-up. Without hyperparameters, a point holds the weights themselves.
    """

    def __init__(self, bnn: BayesianNetwork, stiffness: Tensor, noise_rows: float = 0.0) -> None:
        super().__init__(bnn, noise_rows)
        self.stiffness, self._written = stiffness, bnn.prior_traits().written
        self.hyperparameters = slice(len(bnn.mean), self.noise_index)
        """Where they are in a point."""
        self._written_frame = self._find_frame(bnn.prior_traits())

    def frame(self, state: State) -> Frame:
        return _stiffened(self._frame_of_prior(state), self.stiffness)

    def restiffened(self, stiffness: Tensor, point: Tensor) -> Tensor:
        """The point that has the same weights under another stiffness."""
        frame, count = self._frame_of_prior(self.state(point)), len(stiffness)
        (center, unit), (new_center, new_unit) = (
            _stiffened(frame, each) for each in (self.stiffness, stiffness)
        )
        if unit is None or new_unit is None:
            return point
        shift = 0.0 if center is None or new_center is None else center - new_center
        return torch.cat([(point[:count] * unit + shift) / new_unit, point[count:]])

    def over_alike_units(self, values: Tensor) -> Tensor:
        """Values for a point's numbers, averaged over a layer's hidden units, which swap places."""
        tensors, values = self._bnn.tensors(), values.clone()
        layers = [tensor.name.rpartition(".")[0] for tensor in tensors]
        for tensor, layer in zip(tensors, layers, strict=True):
            part = values[tensor.slice].view(tensor.shape)
            if layer != layers[-1]:
                part.copy_(part.mean(tensor.unit_axis, keepdim=True))
            if layer != layers[0] and not tensor.is_bias:
                part.copy_(part.mean(1 - tensor.unit_axis, keepdim=True))
        return values

    def stiffness_at(self, point: Tensor, slope: Tensor) -> Tensor:
        """One point's estimate, from the slope there of the log-likelihood."""
        scales = self.frame(self.state(point))[1]
        return (slope[: len(self.stiffness)] / (1 if scales is None else scales)).square()

    def _frame_of_prior(self, state: State) -> Frame:
        center, scales = self._written_frame(written_state(state))
        if not isinstance(prior := self._bnn.prior, LearnedScale):
            return center, scales
        if scales is None:
            return None, prior.stds(state)
        learned = prior.scales(state)
        return None if center is None else center * learned, scales * learned

    @torch.no_grad()
    def _find_frame(self, traits: PriorTraits) -> Callable[[State], Frame]:
        """The written prior's centre and scale, as far as its hyperparameters move them."""
        if self._written.defines("weight_scales"):
            return self._declared_frame
        names = [name for name in self._names if name in written_state(traits.state)]
        if names and traits.factorizes:
            state = written_state(traits.state)
            moved = {**state, **{name: state[name] + 0.6 for name in names}}
            for frame in (self._frame_at_zero, self._frame_of_a_gaussian):
                before, after = (self._shape_in(frame, each) for each in (state, moved))
                if torch.allclose(before, after, atol=0.01):
                    return frame
        return self._declared_frame

    def _declared_frame(self, state: State) -> Frame:
        return None, self._written.weight_scales(state)

    def _frame_at_zero(self, state: State) -> Frame:
        return self._frame_at(torch.zeros_like(self.stiffness), state)

    def _frame_of_a_gaussian(self, state: State) -> Frame:
        """Its log density is a parabola, which three values fix."""
        ones = torch.ones_like(self.stiffness)
        left, middle, right = (self._written.log_prob(w * ones, state) for w in (-1, 0, 1))
        return self._frame_at((right - left) / (2 * (2 * middle - left - right)), state)

    def _frame_at(self, center: Tensor, state: State) -> Frame:
        """The height of a density is in inverse proportion to its width."""
        return center, (-self._written.log_prob(center, state)).exp() / math.sqrt(math.tau)

    def _shape_in(self, frame: Callable[[State], Frame], state: State) -> Tensor:
        """The density in a frame's units. In the right frame, no hyperparameter changes it."""
        center, scales = frame(state)
        assert center is not None
        assert scales is not None
        values = [self._written.log_prob(center + z * scales, state) for z in _PROBES]
        return torch.stack(values) + scales.log()


def _stiffened(frame: Frame, stiffness: Tensor) -> Frame:
    center, scales = frame
    if scales is None:
        return frame
    root = (1 + stiffness * scales.square()).rsqrt()
    return None if center is None else center * root.square(), scales * root
