import torch
from torch import Tensor, nn

from spinbench import DataInfo, Model
from spinbench_plugins.models.requirements import image_shape
from spinbench_plugins.models.resnet20 import ChannelsLast

_GROWTH, _BLOCKS, _LAYERS_PER_BLOCK = 8, 3, 10


class Densenet30(Model):
    """DenseNet-BC (Huang et al., 2017): three blocks of ten layers, growth rate 8."""

    version = "1"

    def build(self, data: DataInfo) -> nn.Module:
        channels, _, _ = image_shape(data, "densenet30", smallest=4)
        width = 2 * _GROWTH
        layers: list[nn.Module] = [nn.Conv2d(channels, width, 3, padding=1, bias=False)]
        for block in range(_BLOCKS):
            if block:
                layers += [_unit(width, width // 2, 1), nn.AvgPool2d(2)]
                width //= 2
            for _ in range(_LAYERS_PER_BLOCK):
                layers.append(_DenseLayer(width))
                width += _GROWTH
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return ChannelsLast(*layers, nn.Linear(width, data.outputs))


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_unit(inputs, 4 * _GROWTH, 1), _unit(4 * _GROWTH, _GROWTH, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], dim=1)


def _unit(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution)
