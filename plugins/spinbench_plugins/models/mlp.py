import math
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from spinbench import DataInfo, InputError, Model


class Mlp(Model):
    """Linear layers over the flattened input, with BatchNorm before each activation."""

    version = "1"

    hidden: Annotated[list[Annotated[int, Field(gt=0, le=65_536)]], Field(max_length=100)] = [
        200,
        100,
    ]
    activation: Literal["relu", "tanh"] = "relu"
    batch_norm: bool = True

    def build(self, data: DataInfo) -> nn.Module:
        if data.kind == "segmentation":
            raise InputError("the model 'mlp' cannot do segmentation. Choose 'unet'.")
        if data.as_is == "int64":
            raise InputError("the model 'mlp' cannot take token ids. Write one with an embedding.")
        layers: list[nn.Module] = [nn.Flatten()]
        width = math.prod(data.input_shape)
        for units in self.hidden:
            layers.append(nn.Linear(width, units))
            if self.batch_norm:
                layers.append(nn.BatchNorm1d(units))
            layers.append(nn.ReLU() if self.activation == "relu" else nn.Tanh())
            width = units
        return nn.Sequential(*layers, nn.Linear(width, data.outputs))
