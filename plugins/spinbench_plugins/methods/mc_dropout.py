from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from spinbench import FitSetup, InputError, Method, Trainer
from spinbench_plugins.methods.ensemble import PLAIN_TRAINING_KEYS


class McDropout(Method):
    """Dropout before each linear or convolution layer but the first, kept on to predict.

    Convolutions lose whole channels. Gal and Ghahramani, 2016.
    """

    version = "1"
    takes_prior = False
    trains_like_dense = True
    reads = PLAIN_TRAINING_KEYS

    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1

    def check_setup(self, setup: FitSetup) -> None:
        if not _later_layers(setup.network("fresh")):
            raise InputError("the network has no hidden units to drop. Choose a deeper model.")

    def build(self, setup: FitSetup) -> nn.Module:
        return _Dropping(setup.network("fresh"), self.rate)

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        trainer.train(module)

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        for _ in range(count):
            yield cast(_Dropping, module).draw()


class _Dropping(nn.Module):
    """A network with dropout before its later layers.

    A call drops other units for each row. A draw drops the same ones for all rows.
    """

    def __init__(self, network: nn.Module, rate: float) -> None:
        super().__init__()
        self.network, self.rate = network, rate
        self._masks: list[Tensor] = []
        self._widths = []
        for number, layer in enumerate(_later_layers(network)):
            is_linear = isinstance(layer, nn.Linear)
            self._widths.append(layer.in_features if is_linear else layer.in_channels)
            layer.register_forward_pre_hook(partial(self._drop, number, -1 if is_linear else 1))

    def forward(self, inputs: Tensor) -> Tensor:
        return self._call([], inputs)

    def draw(self) -> Callable[[Tensor], Tensor]:
        like = next(self.parameters())
        return partial(self._call, [self._mask(like, [width]) for width in self._widths])

    def _call(self, masks: list[Tensor], inputs: Tensor) -> Tensor:
        self._masks = masks
        outputs: Tensor = self.network(inputs)
        self._masks = []
        return outputs

    def _drop(self, number: int, axis: int, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        shape = [1] * x.dim()
        shape[axis] = x.shape[axis]
        if self._masks:
            return x * self._masks[number].view(shape).to(x.dtype)
        return x * self._mask(x, [len(x), *shape[1:]])

    def _mask(self, like: Tensor, shape: list[int]) -> Tensor:
        return torch.bernoulli(like.new_full(shape, 1 - self.rate)) / (1 - self.rate)


def _later_layers(network: nn.Module) -> list[Any]:
    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    return [layer for layer in network.modules() if isinstance(layer, kinds)][1:]
