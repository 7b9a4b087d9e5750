"""Small convolutional classifiers, and what every image model asks of its data."""

import difflib

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import DataInfo, InputError, Model

_GROWTH, _BLOCKS, _LAYERS_PER_BLOCK = 8, 3, 10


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


def image_shape(
    data: DataInfo, model: str, *, masks: bool = False, smallest: int = 1
) -> tuple[int, int, int]:
    """Channels, height and width, or an error if the model cannot take these data."""
    if len(data.input_shape) != 3:
        raise InputError(f"the model '{model}' takes images, and this task has none. Try 'mlp'.")
    if masks != (data.kind == "segmentation"):
        other = "an image classifier" if masks else "'unet'"
        raise InputError(f"the model '{model}' cannot do {data.kind}. Choose {other}.")
    channels, height, width = data.input_shape
    if min(height, width) < smallest:
        raise InputError(
            f"the model '{model}' needs images of at least {smallest} pixels, not {width} x "
            f"{height}. Enlarge them with inputs.resize, or with the task's size."
        )
    return channels, height, width


class Unet(Model):
    """The U-Net of segmentation-models-pytorch, with an encoder trained from scratch."""

    version = "1"

    encoder: str = "mobilenet_v2"

    def build(self, data: DataInfo) -> nn.Module:
        import segmentation_models_pytorch as smp

        channels, _, _ = image_shape(data, "unet", masks=True, smallest=33)
        known = smp.encoders.get_encoder_names()
        if self.encoder not in known and not self.encoder.startswith("tu-"):
            (nearest,) = difflib.get_close_matches(self.encoder, known, n=1, cutoff=0)
            raise InputError(f"there is no encoder '{self.encoder}'. Did you mean '{nearest}'?")
        model: nn.Module = smp.Unet(
            self.encoder, encoder_weights=None, in_channels=channels, classes=data.outputs
        )
        return model
