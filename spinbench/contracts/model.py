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

        Raise `InputError` for data that the architecture cannot take.
        """
