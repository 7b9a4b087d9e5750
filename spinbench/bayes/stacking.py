"""What goes into and comes out of several draws of a network."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.layout import kind_of
from spinbench.contracts.wrapper import ModelWrapper
from spinbench.errors import InputError
from spinbench.torch_private import tree_map


def as_input(value: Any, network: nn.Module, like: Tensor) -> Any:
    """An array or a DataFrame as a tensor beside `like`. Anything else is left as it is."""
    if isinstance(network, ModelWrapper):
        value = network.accepted(value)
    if isinstance(value, Tensor) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    try:
        tensor = torch.tensor(array.astype(float) if array.dtype == object else array.copy())
    except (TypeError, ValueError):
        raise InputError(
            f"The {type(value).__name__} holds more than numbers. Encode its text first."
        ) from None
    takes_ids = any(kind_of(layer) == "embedding" for layer in network.modules())
    stays_whole = tensor.dtype == torch.uint8 or (takes_ids and not tensor.is_floating_point())
    # A run's network centres its inputs before it casts them.
    if stays_whole or isinstance(network, ModelWrapper):
        return tensor.to(like.device)
    return tensor.to(like)


def stack_outputs(*outputs: Any) -> Any:
    """The outputs of several draws as one, in which each tensor has a new first axis."""
    return tree_map(_stack_leaves, *outputs)


def _stack_leaves(*leaves: Any) -> Any:
    first = leaves[0]
    if isinstance(first, Tensor):
        return torch.stack(leaves)
    if dataclasses.is_dataclass(first):
        stacked = copy.copy(first)
        for field in dataclasses.fields(first):
            values = stack_outputs(*(getattr(leaf, field.name) for leaf in leaves))
            object.__setattr__(stacked, field.name, values)
        return stacked
    if isinstance(first, str | int | float | None) and all(leaf == first for leaf in leaves):
        return first
    # Such as a distribution, which cannot be stacked in general.
    return list(leaves)
