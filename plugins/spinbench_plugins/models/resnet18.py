import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from spinbench import DataInfo, Model
from spinbench_plugins.models.timm_model import create, enlarging_recipe


class Resnet18(Model):
    """timm's ResNet-18, on images enlarged to 224 pixels."""

    version = "2"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # The published runs of this model start ρ at -9.
        fit = {"init_std": round(math.log1p(math.exp(-9)), 10)} if protocol == "paper" else {}
        return {**enlarging_recipe(protocol), "fit": fit}

    def build(self, data: DataInfo) -> nn.Module:
        # timm would start the last BatchNorm scale of each block at 0.
        return create("resnet18", data, zero_init_last=False)
