from pydantic import field_validator
from torch import nn

from spinbench import DataInfo
from spinbench_plugins.models.requirements import image_shape
from spinbench_plugins.models.resnet20 import ResidualBlock
from spinbench_plugins.models.vit import Vit


class CnnVit(Vit):
    """The ViT behind a residual stem, with as many tokens as it would have without one.

    The stem is a 3 x 3 convolution to 32 channels, a block that widens to 64 at half the
    resolution, and one more block. The paper gives no sizes, so these are our choice.
    """

    version = "1"

    @field_validator("patch")
    @classmethod
    def _even(cls, patch: int) -> int:
        if patch % 2:
            raise ValueError("must be even, as the stem halves the resolution.")
        return patch

    def build(self, data: DataInfo) -> nn.Module:
        channels, height, width = image_shape(data, "cnn-vit")
        features = (64, (height + 1) // 2, (width + 1) // 2)
        return nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            ResidualBlock(32, 64),
            ResidualBlock(64, 64),
            self.transformer(features, self.patch // 2, data.outputs),
        )
