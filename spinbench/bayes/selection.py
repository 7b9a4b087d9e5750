"""Choosing part of a network by the names of its layers, and freezing the rest."""

import difflib
import warnings
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from torch import nn

from spinbench.bayes.batch_norm import hold_statistics
from spinbench.bayes.layout import Site, kind_of
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.settings import Settings
from spinbench.errors import InputError, enumerated
from spinbench.torch_private import BatchNorm

_NAMES_SHOWN = 5


def select_layers(network: nn.Module, patterns: Iterable[str]) -> set[nn.Module]:
    """The modules whose names match a shell pattern, with all that they contain."""
    modules = dict(_users_model(network).named_modules(remove_duplicate=False))
    chosen: set[nn.Module] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise InputError(f'layers: takes names, such as ["fc"], not {type(pattern).__name__}.')
        matched = [module for name, module in modules.items() if fnmatchcase(name, pattern)]
        if not matched:
            raise InputError(f"layers: '{pattern}' matches no module. {_nearest(pattern, modules)}")
        chosen.update(part for module in matched for part in module.modules())
    return chosen


def select_bayesian_layers(network: nn.Module, patterns: Collection[str]) -> set[nn.Module]:
    """As `select_layers`, but each pattern has to reach a layer that can be made Bayesian."""
    if not patterns:
        raise InputError('layers: is empty. Name some, such as ["fc"], or leave it out.')
    for pattern in patterns:
        if not any(map(kind_of, select_layers(network, [pattern]))):
            hint = _nearest(pattern, dict(_users_model(network).named_modules()))
            raise InputError(f"layers: '{pattern}' matches nothing that can be Bayesian. {hint}")
    return select_layers(network, patterns)


def freeze_outside(network: nn.Module, patterns: Collection[str]) -> None:
    """Keep everything but the named layers as it is, BatchNorm's statistics included."""
    chosen, model = select_layers(network, patterns), _users_model(network)
    trained = {id(parameter) for layer in chosen for parameter in layer.parameters()}
    for parameter in model.parameters():
        if id(parameter) not in trained:
            parameter.requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, BatchNorm) and layer not in chosen:
            hold_statistics(layer)


def check_layers(model: nn.Module, settings: Settings) -> None:
    """Refuse `layers` and `freeze` that cannot mean what was wanted, naming their table."""
    for table in ("dense", "finetune", "fit"):
        layers, freeze = getattr(settings, table).layers, getattr(settings, table).freeze
        if freeze and not layers:
            raise InputError(f"{table}.freeze: would freeze everything. Add {table}.layers.")
        if layers and not freeze and table != "fit":
            raise InputError(f"{table}.layers: does nothing alone. Add {table}.freeze = true.")
        select = select_bayesian_layers if table == "fit" else select_layers
        try:
            if layers:
                select(model, layers)
        except InputError as error:
            raise InputError(f"{table}.{error}") from None
    try:
        if settings.prune.layers:
            select_bayesian_layers(model, settings.prune.layers)
    except InputError as error:
        raise InputError(f"prune.{error}") from None


def warn_of_layers_left_out(network: nn.Module, sites: Collection[Site]) -> None:
    """Recurrent layers and embeddings can hold most of a model, and are not converted unasked."""
    converted = {id(network.get_parameter(site.name)) for site in sites}
    left_out = {
        name: size
        for name, layer in _users_model(network).named_modules()
        if kind_of(layer) and not isinstance(layer, nn.MultiheadAttention)
        if (size := sum(p.numel() for p in layer.parameters(False) if id(p) not in converted))
    }
    if not left_out:
        return
    names = enumerated(list(left_out), _NAMES_SHOWN)
    bayesian = sum(site.shape.numel() for site in sites)
    warnings.warn(
        f"{bayesian:,} weights are Bayesian, and {sum(left_out.values()):,} are left out, in "
        f'{names}. Set layers = ["*"] to convert those too, or name the layers that you want.',
        stacklevel=4,
    )


def _users_model(network: nn.Module) -> nn.Module:
    return network.model if isinstance(network, TaskNetwork) else network


def _nearest(pattern: str, modules: dict[str, nn.Module]) -> str:
    names = [name for name, module in modules.items() if name and kind_of(module)]
    nearest = difflib.get_close_matches(pattern, names, _NAMES_SHOWN, cutoff=0)
    return f"The nearest layers are: {', '.join(nearest)}." if nearest else 'Try "*".'
