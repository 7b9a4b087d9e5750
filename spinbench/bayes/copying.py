"""Copying a user's network without changing it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune, remove_spectral_norm, remove_weight_norm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from spinbench.errors import InputError
from spinbench.torch_private import forward_pre_hooks, pruned_names


def plain_copy(network: nn.Module) -> nn.Module:
    """A deep copy, with torch's pruning masks and weight normalisations folded into the weights."""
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
    _fold_masks(duplicate)
    for layer in list(duplicate.modules()):
        for hook in forward_pre_hooks(layer):
            if isinstance(hook, WeightNorm):
                remove_weight_norm(layer, hook.name)
            elif isinstance(hook, SpectralNorm):
                remove_spectral_norm(layer, hook.name)
        if parametrize.is_parametrized(layer):
            _fold_parametrizations(layer)
    return duplicate


def _fold_masks(network: nn.Module) -> None:
    """A tied weight stays tied only between the layers that mask it alike."""
    masked: dict[int, list[nn.Parameter]] = {}
    for layer in network.modules():
        for name in pruned_names(layer):
            original = layer.get_parameter(f"{name}_orig")
            value = original.detach() * layer.get_buffer(f"{name}_mask")
            versions = masked.setdefault(id(original), [original])
            folded = next((each for each in versions if torch.equal(each, value)), None)
            if folded is None:
                folded = nn.Parameter(value, original.requires_grad)
                versions.append(folded)
            # torch's removal writes into the parameter that it finds here.
            setattr(layer, f"{name}_orig", folded)
            prune.remove(layer, name)


def _fold_parametrizations(layer: nn.Module) -> None:
    # torch's own removal edits the layer's class, which the user's layer shares with this copy.
    originals = dict(layer.get_submodule("parametrizations").named_children())
    values = {name: getattr(layer, name).detach() for name in originals}
    layer.__class__ = parametrize.type_before_parametrizations(layer)
    del layer.parametrizations
    for name, value in values.items():
        trained = any(parameter.requires_grad for parameter in originals[name].parameters())
        layer.register_parameter(name, nn.Parameter(value, trained))
