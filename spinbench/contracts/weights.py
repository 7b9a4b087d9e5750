"""The weights of a network as a prior is shown them: one flat vector, and where each layer lies."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import torch
from pydantic import AfterValidator, Field, PositiveFloat, ValidationInfo
from torch import Tensor

from spinbench.contracts.task import DataInfo

LayerKind = Literal[
    "linear", "convolution", "transposed-convolution", "attention", "recurrent", "embedding"
]


def _has_a_use(gain: float, earlier: ValidationInfo) -> float:
    if gain != 1 and "fan-in" not in earlier.data.values():
        raise ValueError('multiplies a fan-in scale. Set the scale to "fan-in", or remove it.')
    return gain


Scale = PositiveFloat | Literal["fan-in"]
"""The type of a prior's option for its width. `Weights.scales` gives it its meaning."""
Gain = Annotated[PositiveFloat, AfterValidator(_has_a_use), Field(exclude_if=lambda g: g == 1)]
"""The type of the option, declared after that one, which multiplies a fan-in scale."""


@dataclass(frozen=True)
class WeightTensor:
    """One weight or bias tensor within the flat vector.

    A unit is one output of a layer: a feature, or a convolution's channel.
    """

    name: str
    slice: slice
    """Its place in the flat vector."""
    shape: torch.Size
    kind: LayerKind
    is_bias: bool
    unit_axis: int = 0
    """The axis that runs over units. In a grouped transposed convolution, those of one group."""
    groups: int = 1
    is_in_first_layer: bool = False
    """Of the whole network, whichever layers are Bayesian."""

    @property
    def fan_in(self) -> int:
        """How many of this tensor's weights are summed in one unit."""
        if self.is_bias or self.kind == "embedding":
            return 1
        units = self.shape[self.unit_axis] * (self.groups if self.unit_axis else 1)
        return max(1, self.shape.numel() // units)

    def input_units(self) -> Tensor:
        """For each weight, the number of the feature or channel that it reads. A bias reads 0."""
        if self.is_bias:
            return torch.zeros(self.shape, dtype=torch.long)
        rows, columns = torch.arange(self.shape[0])[:, None], torch.arange(self.shape[1])
        if self.unit_axis == 1:
            numbers = rows
        else:
            group = rows // (self.shape[0] // self.groups)
            numbers = group * len(columns) + columns
        return numbers.view(*numbers.shape, *[1] * len(self.shape[2:])).expand(self.shape)


@dataclass(frozen=True)
class Weights:
    """The weights and biases that are Bayesian, laid end to end. Iterating yields each tensor."""

    values: Tensor
    tensors: tuple[WeightTensor, ...]
    load_inputs: Callable[[], Tensor]
    data: DataInfo | None = None
    """None under `bayesianize`, which knows no task."""

    @cached_property
    def inputs(self) -> Tensor:
        """The training inputs as the model receives them. Reading them marks the prior."""
        return self.load_inputs().to(self.values.device)

    @property
    def is_bias(self) -> Tensor:
        return self.spread(tensor.is_bias for tensor in self)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self)

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        return tuple(tensor.shape for tensor in self)

    def __iter__(self) -> Iterator[WeightTensor]:
        return iter(self.tensors)

    def spread(self, per_tensor: Iterable[Tensor | float]) -> Tensor:
        """A flat vector from one number, or one array that broadcasts, for each tensor.

        Whole numbers stay whole, so `spread(range(len(weights.tensors)))` can index.
        """
        parts = []
        for value, tensor in zip(per_tensor, self.tensors, strict=True):
            dtype = self.values.dtype if isinstance(value, float) else None
            parts.append(torch.as_tensor(value, dtype=dtype).expand(tensor.shape).flatten())
        return torch.cat([part.to(self.values.device) for part in parts])

    def scales(self, scale: Scale, gain: float = 1.0) -> list[float]:
        """One for each tensor. "fan-in" is gain / √(a unit's inputs), and 1 for a bias."""
        if scale != "fan-in":
            return [scale for _ in self]
        return [1.0 if tensor.is_bias else gain / math.sqrt(tensor.fan_in) for tensor in self]

    def groups(self, by_input_unit: bool = False) -> dict[str, Tensor]:
        """The entries of a state that `spread_groups` reads. A group is a tensor, or an input unit.

        They are empty tensors, whose shapes can be read without waiting for a device.
        """
        return {
            f"layout_{number}": self.values.new_empty(0, *_group_axes(tensor, by_input_unit))
            for number, tensor in enumerate(self)
        }


def spread_groups(per_group: Tensor, state: Mapping[str, Tensor]) -> Tensor:
    """A flat vector, with its group's value for each weight.

    Indexing would do that too, but for its gradient a GPU has to sort all the weights.
    """
    shapes = [empty.shape[1:] for name, empty in state.items() if name.startswith("layout_")]
    parts = per_group.split([outer * inner for outer, _, inner, _ in shapes])
    blocks = [
        part.view(shape[0], 1, shape[2], 1).expand(shape).flatten()
        for part, shape in zip(parts, shapes, strict=True)
    ]
    return torch.cat(blocks)


def _group_axes(tensor: WeightTensor, by_input_unit: bool) -> tuple[int, int, int, int]:
    """A view of the tensor in which the first and the third axis tell a weight's group."""
    shape = tensor.shape
    if tensor.is_bias or not by_input_unit:
        return 1, 1, 1, shape.numel()
    if tensor.unit_axis == 1:
        return 1, 1, shape[0], shape[1:].numel()
    return tensor.groups, shape[0] // tensor.groups, shape[1], shape[2:].numel()
