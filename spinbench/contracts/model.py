"""The contract of a model."""

from abc import abstractmethod

from torch import nn

from spinbench.contracts.plugin import PluginWithRecipe
from spinbench.contracts.task import DataInfo


class Model(PluginWithRecipe):
    """An architecture."""

    @abstractmethod
    def build(self, data: DataInfo) -> nn.Module:
        """A fresh network from standardised inputs to `(batch, data.outputs)`.

        For segmentation it returns `(batch, data.outputs, height, width)`. Raise `InputError`
        for data that the architecture cannot take.
        """

    def initialize(self, model: nn.Module, data: DataInfo) -> None:
        """Give a fresh network the weights that dense training starts from, if pretrained."""
