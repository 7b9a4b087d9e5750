"""The contract of a model."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import nn

from spinbench.contracts.plugin import PluginWithRecipe
from spinbench.contracts.task import DataInfo
from spinbench.errors import InputError


class Model(PluginWithRecipe):
    """An architecture."""

    @property
    def is_pretrained(self) -> bool:
        """Whether `initialize` loads weights that were trained elsewhere."""
        return False

    @abstractmethod
    def build(self, data: DataInfo) -> nn.Module:
        """A fresh network from standardised inputs to `(batch, data.outputs)`.

        For segmentation it returns `(batch, data.outputs, height, width)`. Raise `InputError`
        for data that the architecture cannot take.
        """

    def initialize(self, model: nn.Module, data: DataInfo) -> None:
        """Give a fresh network the weights that dense training starts from, if pretrained."""

    def tokenize(self, texts: Sequence[str]) -> tuple[Sequence[Sequence[int]], int]:
        """For a model that reads text: each text's token ids, and how many texts had to be cut.

        The network gets them as `(batch, tokens)`, filled up with -1.
        """
        raise InputError('the model cannot read text. Choose one that can, such as "transformer".')
