"""Computing a frozen front's features once a row, and keeping them in the run folder."""

import json
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from filelock import FileLock
from safetensors import SafetensorError
from torch import Tensor, nn

from spinbench.bayes.cut import Cut, find_cut, with_sharing_layers
from spinbench.bayes.sampling import evaluating
from spinbench.bayes.selection import freeze_outside, select_layers
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.method import Method
from spinbench.contracts.settings import FitSettings, Settings, TrainingSettings
from spinbench.data.batches import DeviceSplit
from spinbench.data.splits import LARGEST_SPLIT_BYTES, fingerprint
from spinbench.errors import summarize
from spinbench.hashing import digest
from spinbench.runner.device import own_randomness
from spinbench.store.tensors import checksum_of, read_tensors, write_tensors
from spinbench.training.purity import Watch

Layers = Collection[str] | None
"""Patterns for the layers that vary, while all the others are frozen. None if any may vary."""

_ROWS_AT_ONCE = 32
_log = logging.getLogger("spinbench")
# By model and layers: the cut, and the shape of one row's features.
_cuts: dict[str, tuple[Cut, torch.Size] | None] = {}


def varying_in(settings: Settings, table: str) -> Layers:
    """In dense training or in fine-tuning."""
    own: TrainingSettings = getattr(settings, table)
    pruned = settings.prune.layers if table == "finetune" else []
    return [*own.layers, *pruned] if own.freeze and own.layers and pruned is not None else None


def varying_in_fit(settings: Settings, fit: FitSettings, method: Method) -> Layers:
    reads = FitSettings.model_fields if method.reads is None else method.reads
    if not method.runs_on_features:
        return None
    if "layers" not in reads:
        return varying_in(settings, "dense")
    return fit.layers if fit.freeze or "freeze" not in reads else None


def is_augmented(settings: Settings, training: TrainingSettings) -> bool:
    return any((*dict(settings.augment).values(), training.erase, training.mixup, training.cutmix))


@dataclass(frozen=True)
class Features:
    """A way from a split to its rows' features, which a module takes in place of their inputs."""

    of: Callable[[DeviceSplit], DeviceSplit] = lambda split: split
    shape: torch.Size | None = None
    """Of one row's. None if the module has no frozen front, and `of` changes nothing."""


@dataclass(frozen=True)
class FeatureStore:
    """Features, by the weights and inputs that gave them. Any seed, prior or method finds them."""

    model: Mapping[str, Any]
    """What identifies the model's code and options."""
    folder: Path | None
    """None keeps them only in memory."""
    _by_module: WeakKeyDictionary[nn.Module, Features] = field(default_factory=WeakKeyDictionary)
    _splits: dict[tuple[str, DeviceSplit], DeviceSplit] = field(default_factory=dict)

    def features(
        self, module: nn.Module, varying: Layers, blank: Callable[[], TaskNetwork]
    ) -> Features:
        """It teaches the module's networks to take them. `blank` builds such a network."""
        if varying and module not in self._by_module:
            self._by_module[module] = self._features(module, varying, blank)
        return self._by_module[module] if varying else Features()

    def _features(
        self, module: nn.Module, varying: Collection[str], blank: Callable[[], TaskNetwork]
    ) -> Features:
        networks = [part for part in module.modules() if isinstance(part, TaskNetwork)]
        if not networks:
            return Features()
        first = networks[0]
        form = digest([self.model, repr(first.info), first.precision, sorted({*varying})])
        if form not in _cuts:
            with own_randomness():
                _cuts[form] = _checked_cut(blank(), varying)
        found, weights = _cuts[form], {_frozen_digest(each, varying) for each in networks}
        if found is None or len(weights) > 1:
            return Features()
        for network in networks:
            network.cut = found[0]
        return Features(partial(self._split, first, digest([form, *weights])), found[1])

    def _split(self, network: TaskNetwork, front: str, split: DeviceSplit) -> DeviceSplit:
        if network.are_features(split.split.inputs.shape):
            return split
        if (front, split) not in self._splits:
            features = self._stored(network, front, split)
            self._splits[front, split] = split
            if features is not None:
                rows = replace(split.split, inputs=features.numpy(), as_is=True)
                self._splits[front, split] = DeviceSplit(rows, split.device)
        return self._splits[front, split]

    def _stored(self, network: TaskNetwork, front: str, split: DeviceSplit) -> Tensor | None:
        if self.folder is None:
            return _computed(network, split)
        key = digest([front, fingerprint(split.split, "features", labelled=False)])
        file = self.folder / f"{key[:24]}.safetensors"
        self.folder.mkdir(exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            with suppress(FileNotFoundError, SafetensorError, json.JSONDecodeError, KeyError):
                return read_tensors(file)[0]["rows"]["features"]
            if (features := _computed(network, split)) is not None:
                write_tensors(file, {"rows": {"features": features}}, {"key": key})
        return features


@torch.no_grad()
def _computed(network: TaskNetwork, split: DeviceSplit) -> Tensor | None:
    """None if they would not fit in memory."""
    features, done = None, 0
    with evaluating(network):
        for inputs, _ in split.in_order(_ROWS_AT_ONCE):
            part = network.features(inputs)
            if features is None:
                if len(split) * part[0].nbytes > LARGEST_SPLIT_BYTES:
                    return None
                features = torch.empty(len(split), *part.shape[1:], dtype=part.dtype)
            features[done : (done := done + len(part))] = part
    return features


def _frozen_digest(network: TaskNetwork, varying: Collection[str]) -> str:
    changing = with_sharing_layers(network.model, select_layers(network, varying))
    return checksum_of(
        {
            f"{path}.{name}": tensor
            for path, layer in network.named_modules()
            if layer not in changing
            for name, tensor in (
                *layer.named_parameters("", False),
                *layer.named_buffers("", False),
            )
            if layer is not network or name.startswith("input_")
        }
    )


@torch.no_grad()
def _checked_cut(network: TaskNetwork, varying: Collection[str]) -> tuple[Cut, torch.Size] | None:
    """None unless the front is seen to be a fixed function, and the halves to make the whole."""
    inputs, watch = torch.rand(2, *network.info.input_shape), Watch()
    try:
        changing = with_sharing_layers(network.model, select_layers(network, varying))
        freeze_outside(network, varying)
        network.cut = find_cut(network.model, changing)
        if network.cut is None:
            return None
        features = network.eval().features(inputs)
        with watch.watching():
            whole = network(inputs)
        torch.testing.assert_close(network(features), whole, rtol=1e-2, atol=1e-4)
        random = torch.get_rng_state()
        with watch.watching():
            # Attention takes another kernel in training, which rounds differently.
            is_fixed = network.train().features(inputs).allclose(features, atol=1e-5)
        is_fixed = is_fixed and random.equal(torch.get_rng_state())
        doubt = watch.doubt() if is_fixed else "they give other values in training"
    except Exception as error:
        doubt = summarize(error)
    if doubt:
        _log.warning("The frozen layers run for every step and draw, which is slow (%s).", doubt)
        return None
    assert network.cut
    return network.cut, features.shape[1 + len(network.info.input_shape) :]
