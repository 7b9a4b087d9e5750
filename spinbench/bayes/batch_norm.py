"""BatchNorm statistics that belong to one draw of the weights.

In training, each draw is normalised by its own batch statistics. The running statistics average
over draws and fit none of them, which ruins predictions once the posterior is wide.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from spinbench.torch_private import BatchNorm

DrawT = TypeVar("DrawT", bound=Callable[..., Any])
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class PerDrawStatistics:
    """The BatchNorm statistics of each draw in a sequence, measured on `batches` of inputs.

    A draw is known by its position in the sequence, and is measured only the first time.
    """

    def __init__(self, module: nn.Module, batches: Callable[[], Iterable[Any]]) -> None:
        self._batches = batches
        self._layers = [
            layer
            for layer in module.modules()
            if isinstance(layer, BatchNorm) and layer.track_running_stats
        ]
        self._slots = [(layer, name) for layer in self._layers for name in _STATISTICS]
        self._measured: list[list[Tensor]] = []

    def applied_to(self, draws: Iterable[DrawT]) -> Iterator[DrawT]:
        """Each draw with its own statistics in place.

        At the end the very same running buffers come back, as a CUDA graph holds their addresses.
        Until then others stand in, as autograd may still need those of an earlier draw.
        """
        running = self._buffers()
        try:
            for number, draw in enumerate(draws):
                if number == len(self._measured):
                    self._measured.append(self._measure(draw))
                self._install([buffer.clone() for buffer in self._measured[number]])
                yield draw
        finally:
            self._install(running)

    @torch.no_grad()
    def _measure(self, draw: Callable[..., Any]) -> list[Tensor]:
        if not self._layers:
            return []
        calls: Counter[BatchNorm] = Counter()

        def weigh_batches_equally(layer: BatchNorm, _: object) -> None:
            # What momentum=None does, but that reads its count from the device at every call.
            calls[layer] += 1
            layer.momentum = 1 / calls[layer]

        self._install([buffer.clone() for buffer in self._buffers()])
        with ExitStack() as undo:
            for layer in self._layers:
                undo.callback(setattr, layer, "training", layer.training)
                undo.callback(setattr, layer, "momentum", layer.momentum)
                undo.enter_context(layer.register_forward_pre_hook(weigh_batches_equally))
                layer.reset_running_stats()
                layer.training = True
            for batch in self._batches():
                draw(batch)
        return self._buffers()

    def _buffers(self) -> list[Tensor]:
        return [getattr(layer, name) for layer, name in self._slots]

    def _install(self, buffers: list[Tensor]) -> None:
        for (layer, name), buffer in zip(self._slots, buffers, strict=True):
            setattr(layer, name, buffer)


def hold_statistics(layer: BatchNorm) -> None:
    """Make a frozen layer use the statistics that it has, in training too, and never renew them."""
    if layer.track_running_stats:
        layer.track_running_stats = False
        layer.register_forward_pre_hook(_enter_evaluation_mode)


def hold_statistics_if_frozen(network: nn.Module) -> None:
    """Of each BatchNorm layer whose parameters the model's owner has frozen."""
    for layer in network.modules():
        if isinstance(layer, BatchNorm) and layer.affine and not layer.weight.requires_grad:
            hold_statistics(layer)


def _enter_evaluation_mode(layer: nn.Module, _: object) -> None:
    layer.training = False
