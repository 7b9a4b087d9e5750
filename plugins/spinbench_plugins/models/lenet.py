import torch
from torch import Tensor, nn

from spinbench import DataInfo, Model
from spinbench_plugins.models.requirements import image_shape
from spinbench_plugins.models.resnet20 import ChannelsLast


class Lenet(Model):
    """LeNet-5 (LeCun et al., 1998) with ReLU and max pooling, and no normalisation layers.

    Both convolutions pad images of under 12 pixels, which would otherwise shrink to nothing.
    """

    version = "1"

    def build(self, data: DataInfo) -> nn.Module:
        channels, height, width = image_shape(data, "lenet", smallest=4)
        padding = 2 if min(height, width) < 12 else 0
        rows, columns = ((side // 2 + 2 * padding - 4) // 2 for side in (height, width))
        # Pooling before ReLU is the same function as after it, on a quarter of the values.
        return ChannelsLast(
            *(nn.Conv2d(channels, 6, 5, padding=2), HalvingMaxPool(), nn.ReLU()),
            *(nn.Conv2d(6, 16, 5, padding=padding), HalvingMaxPool(), nn.ReLU()),
            nn.Flatten(),
            *(nn.Linear(16 * rows * columns, 120), nn.ReLU()),
            *(nn.Linear(120, 84), nn.ReLU()),
            nn.Linear(84, data.outputs),
        )


class HalvingMaxPool(nn.MaxPool2d):
    """The maximum of each 2 x 2 square, with a faster way to the same values when predicting.

    On a CPU, torch's kernel is slow for as few as six channels, and took nearly half of the time
    of scoring. Training keeps it, since `maximum` would share a gradient among tied values.
    """

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return nn.functional.max_pool2d(images, 2)
        rows = torch.maximum(images[..., :-1:2, :], images[..., 1::2, :])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])
