"""Copying a user's network without changing it."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize, prune

from spinbench.errors import InputError


def plain_copy(network: nn.Module) -> nn.Module:
    """A deep copy, with torch's pruning masks and parametrisations folded into the weights."""
    if any(isinstance(p, nn.parameter.UninitializedParameter) for p in network.parameters()):
        raise InputError("The network has lazy layers. Call it on one batch first.")
    # deepcopy refuses computed tensors, which is what torch.nn.utils.prune leaves on a layer.
    computed: dict[int, Any] = {
        id(value): value.detach().clone()
        for layer in network.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    duplicate = copy.deepcopy(network, computed)
    for layer in list(duplicate.modules()):
        for hook in list(layer._forward_pre_hooks.values()):
            if isinstance(hook, prune.BasePruningMethod):
                prune.remove(layer, hook._tensor_name)
        if parametrize.is_parametrized(layer):
            _fold_parametrizations(layer)
    return duplicate


def _fold_parametrizations(layer: nn.Module) -> None:
    # torch's own removal edits the layer's class, which the user's layer shares with this copy.
    names = [name for name, _ in layer.get_submodule("parametrizations").named_children()]
    values = {name: getattr(layer, name).detach() for name in names}
    layer.__class__ = parametrize.type_before_parametrizations(layer)
    del layer.parametrizations
    for name, value in values.items():
        layer.register_parameter(name, nn.Parameter(value))
