"""Which parameters of a network are Bayesian, and where they lie in a flat vector."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spinbench.contracts.weights import LayerKind, WeightTensor
from spinbench.errors import InputError

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_ATTENTION = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight", "in_proj_bias")


@dataclass(frozen=True)
class Site(WeightTensor):
    """A Bayesian tensor, with every name that it has in the network. A tied weight has several."""

    aliases: tuple[str, ...] = ()


def kind_of(layer: nn.Module) -> LayerKind | None:
    """None for a layer that cannot be made Bayesian."""
    kinds: dict[LayerKind, tuple[type, ...]] = {
        "linear": (nn.Linear,),
        "convolution": _CONVOLUTIONS,
        "transposed-convolution": _TRANSPOSED,
        "attention": (nn.MultiheadAttention,),
        "recurrent": (nn.RNNBase, nn.RNNCellBase),
        "embedding": (nn.Embedding, nn.EmbeddingBag),
    }
    if _is_transformers_conv1d(layer):
        return "linear"
    return next((kind for kind, types in kinds.items() if isinstance(layer, types)), None)


def is_bayesian_by_default(layer: nn.Module) -> bool:
    """The other kinds have to be named, since stored posteriors leave them out."""
    return isinstance(layer, (nn.Linear, *_CONVOLUTIONS, *_TRANSPOSED, nn.MultiheadAttention))


def find_sites(network: nn.Module, layers: Collection[nn.Module] | None = None) -> tuple[Site, ...]:
    """The weights and biases of `layers`, each once. By default: convolution, linear, attention."""
    aliases: dict[int, list[str]] = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        aliases.setdefault(id(parameter), []).append(name)

    # In layer order, not parameter order: torch's pruning moves a weight behind its bias, and a
    # saved posterior has to fit the same architecture unpruned.
    sites, start, first = [], 0, next(filter(kind_of, network.modules()), None)
    for path, layer in network.named_modules():
        kind = kind_of(layer)
        if not (kind and (is_bayesian_by_default(layer) if layers is None else layer in layers)):
            continue
        for attribute, parameter in _tensors_of(path, layer):
            if not (names := aliases.pop(id(parameter), None)):
                continue
            is_bias = "bias" in attribute
            inputs_first = kind in ("transposed-convolution", "embedding")
            unit_axis = int(not is_bias and (inputs_first or _is_transformers_conv1d(layer)))
            place = slice(start, start := start + parameter.numel())
            groups = getattr(layer, "groups", 1)
            form = (parameter.shape, kind, is_bias, unit_axis, groups, layer is first)
            sites.append(Site(names[0], place, *form, (*names,)))
    if not sites:
        raise InputError(
            f"{type(network).__name__} has no convolution, linear or attention layer to convert. "
            "Name any recurrent layers or embeddings in `layers`."
        )
    return tuple(sites)


def prunable_weights(
    network: nn.Module, layers: Collection[nn.Module] | None = None
) -> dict[str, Tensor]:
    """By name, the weights of the layers that `find_sites` takes, without their biases."""
    sites = find_sites(network, layers)
    return {site.name: network.get_parameter(site.name) for site in sites if not site.is_bias}


def flatten(network: nn.Module, sites: tuple[Site, ...]) -> Tensor:
    """A copy of the sites' values as one vector, in at least single precision."""
    flat = torch.cat([network.get_parameter(site.name).detach().flatten() for site in sites])
    return flat.to(torch.promote_types(flat.dtype, torch.float32))


def assign(network: nn.Module, flat: Tensor) -> None:
    """The reverse of `flatten`."""
    sites = find_sites(network)
    if sites[-1].slice.stop != len(flat):
        raise InputError(
            f"the model has {sites[-1].slice.stop} weights, and the network that made the data "
            f"{len(flat)}. Leave the model's options at the task's defaults."
        )
    for site in sites:
        network.get_parameter(site.name).data.copy_(flat[site.slice].view(site.shape))


def by_unit(layer: nn.Module, weight: Tensor) -> Tensor:
    """A layer's weight as a matrix, with the input weights of one output unit in each row."""
    if isinstance(layer, _TRANSPOSED):
        weight = weight.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    elif kind_of(layer) == "embedding" or _is_transformers_conv1d(layer):
        weight = weight.T
    return weight.flatten(1)


def _is_transformers_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is transposed. By name, to spare an import."""
    return any(
        base.__name__ == "Conv1D" and base.__module__.startswith("transformers.")
        for base in type(layer).__mro__
    )


def _tensors_of(path: str, layer: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    attributes: Collection[str] = ("weight", "bias")
    if isinstance(layer, nn.MultiheadAttention):
        attributes = _ATTENTION
    elif kind_of(layer) == "recurrent":
        attributes = sorted(name for name, _ in layer.named_parameters(recurse=False))
    elif getattr(layer, "max_norm", None) or getattr(layer, "sparse", False):
        raise InputError(
            f"'{path}' is an embedding with max_norm or sparse gradients, which drawn weights "
            "cannot have. Turn those off, or leave it out of `layers`."
        )
    for attribute in attributes:
        value = getattr(layer, attribute, None)
        if value is None:
            continue
        if not isinstance(value, nn.Parameter):
            raise InputError(
                f"'{path}.{attribute}' is computed by a hook, not a parameter. Remove the "
                "hook, or use its counterpart in torch.nn.utils.parametrizations."
            )
        yield attribute, value
