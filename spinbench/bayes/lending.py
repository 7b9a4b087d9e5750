"""Putting drawn weights into a network's layers, for the length of one call."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from spinbench.bayes.layout import Site
from spinbench.errors import InputError
from spinbench.torch_private import put_in_place_of_parameter, refresh_recurrent_weights


class Lender:
    """Lends tensors to the layers of `network`, whose Bayesian parameters it has taken out."""

    def __init__(self, network: nn.Module, sites: Sequence[Site]) -> None:
        self.network = network
        self.slots = [
            (index, network.get_submodule(path), attribute)
            for index, site in enumerate(sites)
            for path, _, attribute in (alias.rpartition(".") for alias in site.aliases)
        ]
        layers = dict.fromkeys(layer for _, layer, _ in self.slots)
        self._recurrent = [layer for layer in layers if isinstance(layer, nn.RNNBase)]
        self._lock = _Lock()
        self._take_back()

    def exclusively(self) -> AbstractContextManager[object]:
        """Keeps other threads out, as the layers can hold only one draw at a time."""
        return nullcontext() if torch.compiler.is_compiling() else self._lock.held

    @contextmanager
    def lending(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        with self.exclusively():
            for index, layer, attribute in self.slots:
                layer.__dict__.pop(attribute, None)
                put_in_place_of_parameter(layer, attribute, tensors[index])
            for layer in self._recurrent:
                refresh_recurrent_weights(layer)
            try:
                yield
            finally:
                self._take_back()

    def _take_back(self) -> None:
        for _, layer, attribute in self.slots:
            put_in_place_of_parameter(layer, attribute, None)
            layer.__dict__[attribute] = _ABSENT
        for layer in self._recurrent:
            refresh_recurrent_weights(layer)


class _Lock:
    """A lock that can be copied and pickled, each copy being a new one."""

    def __init__(self) -> None:
        self.held = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Lock, ()


class _AbsentWeightError(InputError, AttributeError):
    """A layer was used outside a call. It is an AttributeError too, so that `hasattr` works."""


class _AbsentWeight:
    """What a layer holds between calls. Using it says why there is no weight."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise _AbsentWeightError(
            "A Bayesian layer has weights only during a call of the whole BayesianNetwork. So "
            "activation checkpointing within the model cannot work: turn it off, or checkpoint "
            "the whole network. To use one layer alone, take it from mean_network()."
        )

    def __getattr__(self, name: str) -> NoReturn:
        self.__torch_function__()


_ABSENT = _AbsentWeight()
