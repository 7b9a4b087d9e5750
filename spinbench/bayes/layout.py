"""Which parameters of a network are variational, and where they sit in a flat vector."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spinbench.errors import InputError

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_AFFINE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *_TRANSPOSED)
_ATTENTION = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight", "in_proj_bias")


@dataclass(frozen=True)
class Site:
    """One variational tensor. A tied weight has several `aliases`, the first being its name."""

    aliases: tuple[str, ...]
    shape: torch.Size
    is_bias: bool

    @property
    def name(self) -> str:
        return self.aliases[0]


def find_sites(network: nn.Module) -> tuple[Site, ...]:
    """The weights and biases of convolution, linear and attention layers, each once."""
    is_bias = {id(parameter): bias for parameter, bias in _layer_parameters(network)}
    if not is_bias:
        raise InputError(
            f"{type(network).__name__} has no convolution, linear or attention layer to convert."
        )
    # In layer order, not parameter order: torch's pruning moves a weight behind its bias, and a
    # saved posterior has to fit the same architecture unpruned.
    aliases: dict[int, list[str]] = {identity: [] for identity in is_bias}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        if id(parameter) in is_bias:
            aliases[id(parameter)].append(name)
    return tuple(
        Site(tuple(names), network.get_parameter(names[0]).shape, is_bias[identity])
        for identity, names in aliases.items()
    )


def prunable_weights(network: nn.Module) -> dict[str, Tensor]:
    sites = find_sites(network)
    return {site.name: network.get_parameter(site.name) for site in sites if not site.is_bias}


def flatten(network: nn.Module, sites: tuple[Site, ...]) -> Tensor:
    """A copy of the sites' values as one vector, in at least single precision."""
    flat = torch.cat([network.get_parameter(site.name).detach().flatten() for site in sites])
    return flat.to(torch.promote_types(flat.dtype, torch.float32))


def assign(network: nn.Module, flat: Tensor) -> None:
    """The reverse of `flatten`."""
    sites = find_sites(network)
    sizes = [site.shape.numel() for site in sites]
    if sum(sizes) != len(flat):
        raise InputError(
            f"the model has {sum(sizes)} weights, and the network that made the data {len(flat)}. "
            "Leave the model's options at the task's defaults."
        )
    for site, part in zip(sites, flat.split(sizes), strict=True):
        network.get_parameter(site.name).data.copy_(part.view(site.shape))


def by_unit(layer: nn.Module, weight: Tensor) -> Tensor:
    """A layer's weight as a matrix, with the input weights of one output unit in each row."""
    if isinstance(layer, _TRANSPOSED):
        weight = weight.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    return weight.flatten(1)


def _layer_parameters(network: nn.Module) -> Iterator[tuple[Tensor, bool]]:
    for path, layer in network.named_modules():
        if not isinstance(layer, (*_AFFINE, nn.MultiheadAttention)):
            continue
        for attribute in ("weight", "bias") if isinstance(layer, _AFFINE) else _ATTENTION:
            value = getattr(layer, attribute)
            if value is None:
                continue
            if not isinstance(value, nn.Parameter):
                raise InputError(
                    f"'{path}.{attribute}' is computed by a hook, not a parameter. Remove the "
                    "hook, or use its counterpart in torch.nn.utils.parametrizations."
                )
            yield value, attribute.endswith("bias")
