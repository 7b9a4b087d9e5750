"""Flipout: a different draw for each row of a batch, at the cost of two. Wen et al., 2018.

The deviation of the weights from their mean is symmetric, so flipping the signs of its rows and
columns gives another draw from the same posterior. Each row of the batch has its own flips.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from spinbench import BayesianNetwork

# The axis of the inputs and outputs on which the features lie.
_FEATURE_AXES: dict[Any, int] = {F.linear: -1, F.conv1d: 1, F.conv2d: 1, F.conv3d: 1}


class FlipoutNetwork(BayesianNetwork):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self.training:
            return super().forward(*args, **kwargs)
        drawn = self.posterior().sample()
        network = self.with_weights(drawn)
        with _Flipping(drawn, self.mean):
            return network(*args, **kwargs)


class _Flipping(TorchFunctionMode):
    """Any other use of a drawn weight, such as attention's, shares the one draw as usual."""

    def __init__(self, drawn: Tensor, mean: Tensor) -> None:
        super().__init__()
        self._drawn, self._mean = drawn, mean
        self._signs: dict[tuple[object, ...], Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, axis = kwargs or {}, _FEATURE_AXES.get(function)
        if axis is None or len(args) < 3 or args[1]._base is not self._drawn or args[0].dim() < 2:
            return function(*args, **kwargs)
        x, weight, bias, *rest = args
        offset = weight.storage_offset()
        mean = self._mean.as_strided(weight.shape, weight.stride(), offset)
        flipped = x * self._flips(x, axis, offset, "inputs")
        deviation = function(flipped, weight - mean, None, *rest, **kwargs)
        flips = self._flips(deviation, axis, offset, "outputs")
        return function(x, mean, bias, *rest, **kwargs) + deviation * flips

    def _flips(self, like: Tensor, axis: int, *use: object) -> Tensor:
        """A sign for each row and feature: the same ones wherever a tied weight is used."""
        shape = [1] * like.dim()
        shape[0], shape[axis] = len(like), like.shape[axis]
        key = (*use, shape[0], shape[axis])
        if key not in self._signs:
            self._signs[key] = like.new_empty(shape).bernoulli_().mul_(2).sub_(1)
        return self._signs[key].view(shape)
