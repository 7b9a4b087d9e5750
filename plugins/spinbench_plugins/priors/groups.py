"""Giving each weight the value of its group, such as its tensor or its input unit.

Indexing would do that too, but for its gradient a GPU has to sort all the weights in every step.
Broadcasting needs only sums. It takes shapes, which a prior's state carries as empty tensors.
"""

import torch
from torch import Tensor

from spinbench import State, Weights, WeightTensor


def layout(weights: Weights, by_input_unit: bool = False) -> State:
    """The entries of a state that `spread` reads. Groups are in the order of the tensors."""
    return {
        f"layout_{number}": weights.values.new_empty(0, *_axes(tensor, by_input_unit))
        for number, tensor in enumerate(weights)
    }


def spread(per_group: Tensor, state: State) -> Tensor:
    """A flat vector, with its group's value for each weight."""
    shapes = [empty.shape[1:] for name, empty in state.items() if name.startswith("layout_")]
    parts = per_group.split([outer * inner for outer, _, inner, _ in shapes])
    blocks = [
        part.view(shape[0], 1, shape[2], 1).expand(shape).flatten()
        for part, shape in zip(parts, shapes, strict=True)
    ]
    return torch.cat(blocks)


def _axes(tensor: WeightTensor, by_input_unit: bool) -> tuple[int, int, int, int]:
    """A view of the tensor in which the first and the third axis tell a weight's group."""
    shape = tensor.shape
    if tensor.is_bias or not by_input_unit:
        return 1, 1, 1, shape.numel()
    if tensor.unit_axis == 1:
        return 1, 1, shape[0], shape[1:].numel()
    return tensor.groups, shape[0] // tensor.groups, shape[1], shape[2:].numel()
