"""Matching a checkpoint's tensors to those of a model: by name if possible, else by order.

The message of an InputError raised here continues a sentence that begins with the file's name.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from torch import Tensor, nn

from spinbench.errors import InputError

Tensors = Mapping[str, Tensor]

# The last parts of names that say what a tensor is for. Order never matches two different ones.
_ROLES = {"weight", "bias", "running_mean", "running_var"}
# BatchNorm's count of batches, which old files lack and predictions do not use.
_COUNTER = "num_batches_tracked"


@dataclass(frozen=True)
class SavedWeights:
    """The tensors of a checkpoint, by name."""

    tensors: Mapping[str, Tensor]
    in_layer_order: bool
    """False for safetensors, which sorts its tensors by name."""
    notes: tuple[str, ...] = ()
    """What was done to find and match them, for the user to check."""


def match_weights(saved: SavedWeights, model: nn.Module) -> SavedWeights:
    """The saved weights under names that `model` loads, with a note on any that had to change."""
    wanted = _without_counters(model.state_dict())
    if saved.tensors.keys() != model.state_dict().keys():
        saved = _with_masks_applied(saved)
    for tensors in _without_prefixes(saved.tensors):
        if _loads_whole(model, tensors):
            return replace(saved, tensors=tensors)

    found = _without_counters(saved.tensors)
    closest = max(_without_prefixes(found), key=lambda tensors: len(tensors.keys() & wanted.keys()))
    shares_names = bool(closest.keys() & wanted.keys())
    problem = _difference_in_order(found, wanted)
    if closest.keys() == wanted.keys() or (shares_names and (problem or not saved.in_layer_order)):
        problem = _difference_by_name(closest, wanted)
    elif not saved.in_layer_order:
        raise InputError(
            f"has other names than the model, such as {next(iter(found))} and not "
            f"{next(iter(wanted))}, and safetensors does not keep the order to match them by. "
            "Rename them, or use torch.save(model.state_dict(), ...)."
        )
    problem = problem or _moved_layer(found, wanted)
    if problem:
        raise InputError(f"is for another network: {problem}. Check `model`.")

    renamed = [f"{old} as {new}" for old, new in zip(found, wanted, strict=True) if old != new]
    note = (
        f"its names are not the model's, so its {len(found)} tensors were matched by order and "
        f"shape, from {renamed[0]} to {renamed[-1]}. Check the dense network's score"
    )
    tensors = dict(zip(wanted, found.values(), strict=True))
    return replace(saved, tensors=tensors, notes=(*saved.notes, note))


def _with_masks_applied(saved: SavedWeights) -> SavedWeights:
    """Undo torch.nn.utils.prune, which keeps `weight` as `weight_orig` and `weight_mask`."""
    tensors = dict(saved.tensors)
    stems = [name.removesuffix("_mask") for name in tensors if name.endswith("_mask")]
    pruned = [
        stem
        for stem in stems
        if f"{stem}_orig" in tensors
        and tensors[f"{stem}_orig"].shape == tensors[f"{stem}_mask"].shape
    ]
    if not pruned:
        return saved
    for name in pruned:
        tensors[name] = tensors.pop(f"{name}_orig") * tensors.pop(f"{name}_mask")

    # Pruning also moves a tensor to the end of its layer, so put weights and biases first again.
    layers = list(dict.fromkeys(_layer(name) for name in saved.tensors))
    names = sorted(
        tensors,
        key=lambda n: (layers.index(_layer(n)), not n.endswith("weight"), not n.endswith("bias")),
    )
    note = f"multiplied {len(pruned)} pruned tensors by their masks"
    return replace(saved, tensors={n: tensors[n] for n in names}, notes=(*saved.notes, note))


def _without_prefixes(tensors: Tensors) -> Iterator[Tensors]:
    """The tensors, and then again without each leading part that all their names share.

    DataParallel, torch.compile and Lightning each put such a part before every name.
    """
    yield tensors
    while all("." in name for name in tensors) and len({n.split(".")[0] for n in tensors}) == 1:
        tensors = {name.partition(".")[2]: value for name, value in tensors.items()}
        yield tensors


def _loads_whole(model: nn.Module, tensors: Tensors) -> bool:
    """Whether the names and shapes fit. A trial on a copy lets a model translate older names."""
    if _shapes(tensors) == _shapes(model.state_dict()):
        return True
    try:
        missing, unknown = copy.deepcopy(model).load_state_dict(tensors, strict=False)
    except RuntimeError:
        return False
    return not unknown and all(name.endswith(_COUNTER) for name in missing)


def _difference_by_name(found: Tensors, wanted: Tensors) -> str:
    for name, value in wanted.items():
        if name in found and found[name].shape != value.shape:
            return f"{name} should be {tuple(value.shape)} and is {tuple(found[name].shape)}"
    if missing := [name for name in wanted if name not in found]:
        return f"{missing[0]} should be {tuple(wanted[missing[0]].shape)} and is missing"
    if surplus := [name for name in found if name not in wanted]:
        return f"the model has no {surplus[0]}"
    return "the model refuses its tensors"


def _difference_in_order(found: Tensors, wanted: Tensors) -> str | None:
    for (old, saved), (new, own) in zip(found.items(), wanted.items(), strict=False):
        roles = {old.rpartition(".")[2], new.rpartition(".")[2]}
        if saved.shape != own.shape or len(roles & _ROLES) == 2:
            return (
                f"it has other names, and where the model has {new} {tuple(own.shape)} "
                f"it has {old} {tuple(saved.shape)}"
            )
    if len(found) != len(wanted):
        return f"it has other names, and {len(found)} tensors where the model has {len(wanted)}"
    return None


def _moved_layer(found: Tensors, wanted: Tensors) -> str | None:
    """A sign that the order is not the same: both have a layer of one name, in other places.

    The numbers of a Sequential are no such sign, as a layer without weights shifts them.
    """
    own_layers = {_own_name(name) for name in wanted}
    saved_layers = {_own_name(name) for name in found}
    for old, new in zip(found, wanted, strict=True):
        first, second = _own_name(old), _own_name(new)
        swapped = first != second and first in own_layers and second in saved_layers
        if swapped and not (first.isdigit() and second.isdigit()):
            return f"it has other names, and {old} stands where the model has {new}"
    return None


def _without_counters(tensors: Tensors) -> Tensors:
    return {name: value for name, value in tensors.items() if not name.endswith(_COUNTER)}


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in _without_counters(tensors).items()}


def _layer(name: str) -> str:
    """For `blocks.0.query.weight`, `blocks.0.query`."""
    return name.rpartition(".")[0]


def _own_name(name: str) -> str:
    """For `blocks.0.query.weight`, `query`."""
    return _layer(name).rpartition(".")[2]
