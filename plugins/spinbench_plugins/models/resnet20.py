import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import DataInfo, Model
from spinbench_plugins.models.requirements import image_shape


class Resnet20(Model):
    """The CIFAR ResNet of He et al., 2016: 20 layers, with parameter-free shortcuts."""

    version = "1"

    def build(self, data: DataInfo) -> nn.Module:
        channels, _, _ = image_shape(data, "resnet20")
        layers: list[nn.Module] = [_convolution(channels, 16), nn.BatchNorm2d(16), nn.ReLU(True)]
        width = 16
        for wider in (16, 32, 64):
            layers += [
                ResidualBlock(width, wider),
                *(ResidualBlock(wider, wider) for _ in range(2)),
            ]
            width = wider
        return ChannelsLast(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, data.outputs)
        )


class ChannelsLast(nn.Sequential):
    """Convolutions follow their input's memory layout, and this one is the faster."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.register_forward_pre_hook(_to_channels_last)


def _to_channels_last(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    # `contiguous` would leave an image of one channel as it is, since it fits either layout.
    return inputs[0].to(memory_format=torch.channels_last)


class ResidualBlock(nn.Module):
    """Where it widens it halves the resolution, and the shortcut subsamples and pads."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.body = nn.Sequential(
            _convolution(inputs, outputs, stride=2 if self.padding else 1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            _convolution(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.padding:
            shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(self.body(x).add_(shortcut), inplace=True)


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return layer
