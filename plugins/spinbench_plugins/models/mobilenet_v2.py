from collections.abc import Mapping
from typing import Any

from torch import nn

from spinbench import DataInfo, Model
from spinbench_plugins.models.timm_model import create, enlarging_recipe


class MobilenetV2(Model):
    """timm's MobileNet-v2, on images enlarged to 224 pixels."""

    version = "1"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return enlarging_recipe(protocol)

    def build(self, data: DataInfo) -> nn.Module:
        return create("mobilenetv2_100", data)
