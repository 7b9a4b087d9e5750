"""The base of modules that the core puts around a user's model."""

from typing import Any

from torch import nn


class ModelWrapper(nn.Module):
    """A module around `model`. Users name layers as `model` itself does, without a prefix."""

    model: nn.Module

    def accepted(self, inputs: Any) -> Any:
        """A user's tensor, array or DataFrame, arranged as `forward` expects it."""
        return inputs
