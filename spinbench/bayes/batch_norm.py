"""BatchNorm statistics that belong to one draw of the weights.

In training, each draw is normalised by its own batch statistics. The running statistics average
over draws and fit none of them, which ruins predictions once the posterior is wide.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

DrawT = TypeVar("DrawT", bound=Callable[..., Any])


class PerDrawStatistics:
    """Measures each draw on `batches` of training inputs, and remembers it by its position."""

    def __init__(self, module: nn.Module, batches: Callable[[], Iterable[Any]]) -> None:
        self._batches = batches
        self._layers = [
            layer
            for layer in module.modules()
            if isinstance(layer, _BatchNorm) and layer.track_running_stats
        ]
        self._measured: list[list[Tensor]] = []

    def applied_to(self, draws: Iterable[DrawT]) -> Iterator[DrawT]:
        """Each draw with its own statistics in place. The running ones come back at the end."""
        running = self._snapshot()
        try:
            for number, draw in enumerate(draws):
                if number == len(self._measured):
                    self._measured.append(self._measure(draw))
                self._load(self._measured[number])
                yield draw
        finally:
            self._load(running)

    @torch.no_grad()
    def _measure(self, draw: Callable[..., Any]) -> list[Tensor]:
        modes = [(layer.training, layer.momentum) for layer in self._layers]
        self._load(self._snapshot())
        try:
            for layer in self._layers:
                layer.reset_running_stats()
                layer.training, layer.momentum = True, None
            for batch in self._batches() if self._layers else ():
                draw(batch)
        finally:
            for layer, mode in zip(self._layers, modes, strict=True):
                layer.training, layer.momentum = mode
        return self._snapshot()

    def _slots(self) -> list[tuple[nn.Module, str]]:
        names = ("running_mean", "running_var", "num_batches_tracked")
        return [(layer, name) for layer in self._layers for name in names]

    def _snapshot(self) -> list[Tensor]:
        return [getattr(layer, name).clone() for layer, name in self._slots()]

    def _load(self, statistics: list[Tensor]) -> None:
        """Into new buffers, as autograd may still hold those of an earlier draw."""
        for (layer, name), value in zip(self._slots(), statistics, strict=True):
            setattr(layer, name, value.clone())
