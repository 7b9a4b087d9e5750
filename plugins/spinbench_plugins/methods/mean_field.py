"""Mean field, and Flipout: a draw for each row of a batch, at the cost of two. Wen et al., 2018.

The deviation of the weights from their mean is symmetric, so flipping the signs of its rows and
columns gives another draw from the same posterior. Each row of the batch has its own flips.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from spinbench import BayesianNetwork, FitSetup, Method
from spinbench_plugins.methods.variational import (
    Variational,
    require_gaussian_draws,
    start_posterior,
    untrained,
)

# The axis of the inputs and outputs on which the features lie.
_FEATURE_AXES: dict[Any, int] = {F.linear: -1, F.conv1d: 1, F.conv2d: 1, F.conv3d: 1}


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


class FlipoutNetwork(BayesianNetwork):
    """A mean-field posterior that trains with Flipout, and predicts as any other does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._holders = [
            (self.network.get_submodule(path), attribute, tensor.slice)
            for tensor in self.tensors()
            if not tensor.is_bias
            for path, _, attribute in [tensor.name.rpartition(".")]
        ]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        network = self.draw()
        if not self.training:
            return network(*args, **kwargs)
        with _Flipping(self._holders, self.mean):
            return network(*args, **kwargs)


class _Flipping(TorchFunctionMode):
    """Replaces linear maps and convolutions by a drawn weight with their Flipout versions.

    Any other use of a drawn weight, such as attention's, shares the one draw as usual.
    """

    def __init__(self, holders: list[tuple[nn.Module, str, slice]], mean: Tensor) -> None:
        super().__init__()
        self._holders, self._mean = holders, mean
        self._signs: dict[tuple[object, ...], Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, axis = kwargs or {}, _FEATURE_AXES.get(function)
        if axis is None or len(args) < 2 or args[0].dim() < 2:
            return function(*args, **kwargs)
        x, weight, *rest = args
        place = self._place_of(weight)
        if place is None:
            return function(*args, **kwargs)
        mean = self._mean[place].view(weight.shape).to(weight.dtype)
        flipped = x * self._flips(x, axis, place.start, "inputs")
        unbiased = {name: value for name, value in kwargs.items() if name != "bias"}
        deviation = function(flipped, weight - mean, None, *rest[1:], **unbiased)
        flips = self._flips(deviation, axis, place.start, "outputs")
        return function(x, mean, *rest, **kwargs) + deviation * flips

    def _place_of(self, weight: Tensor) -> slice | None:
        """By identity, which a compiler can follow, and not by storage, which it cannot."""
        for layer, attribute, place in self._holders:
            if getattr(layer, attribute) is weight:
                return place
        return None

    def _flips(self, like: Tensor, axis: int, *use: object) -> Tensor:
        """A sign for each row and feature: the same ones wherever a tied weight is used."""
        shape = [1] * like.dim()
        shape[0], shape[axis] = len(like), like.shape[axis]
        key = (*use, shape[0], shape[axis])
        if key not in self._signs:
            # Not `bernoulli`, which gives other numbers on CUDA once it is compiled.
            heads = torch.rand(shape, device=like.device) < 0.5
            self._signs[key] = 2 * heads.to(like.dtype) - 1
        return self._signs[key].view(shape)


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
