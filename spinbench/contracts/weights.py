"""The weights of a network as a prior is shown them: one flat vector, and where each layer lies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

LayerKind = Literal[
    "linear", "convolution", "transposed-convolution", "attention", "recurrent", "embedding"
]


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
