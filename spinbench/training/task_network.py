"""A model together with its task's preprocessing and likelihood."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from spinbench.contracts.task import DataInfo
from spinbench.data.pixels import as_float, resized


class TaskNetwork(nn.Module):
    """From raw inputs to logits, or to a mean and a noise sd in the target's units.

    Images may be uint8, or floats from 0 to 1. A feature that is NaN counts as its training mean.
    Only the model itself runs in bfloat16: weights are drawn before it, and scored after.
    """

    input_mean: Tensor
    input_std: Tensor
    target_mean: Tensor
    target_std: Tensor

    def __init__(self, model: nn.Module, info: DataInfo, precision: str = "float32") -> None:
        super().__init__()
        self.model, self.info, self.precision = model, info, precision
        per_channel = (info.input_shape[0], *[1] * (len(info.input_shape) - 1))
        self.register_buffer("input_mean", torch.zeros(per_channel))
        self.register_buffer("input_std", torch.ones(per_channel))
        if info.kind == "regression":
            self.register_buffer("target_mean", torch.zeros(()))
            self.register_buffer("target_std", torch.ones(()))
            self.log_noise = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = self._standardized(inputs)
        lowered = self.precision == "bfloat16"
        with torch.autocast(inputs.device.type, torch.bfloat16) if lowered else nullcontext():
            outputs: Tensor = self.model(inputs).to(inputs.dtype)
        if self.info.kind != "regression":
            return outputs
        mean = outputs.reshape(len(inputs)) * self.target_std + self.target_mean
        return torch.stack([mean, (self.log_noise.exp() * self.target_std).expand_as(mean)], dim=1)

    def fix_noise(self, std: float) -> None:
        self.log_noise.requires_grad_(False).copy_((std / self.target_std).log())

    def _standardized(self, inputs: Tensor) -> Tensor:
        shape, dtype = self.info.input_shape, self.input_mean.dtype
        if inputs.dim() != 1 + len(shape):
            inputs = inputs.reshape(-1, *shape)
        if len(shape) == 1:
            return ((inputs.to(dtype) - self.input_mean) / self.input_std).nan_to_num()
        fits = inputs.shape[2:] == shape[1:] or self.info.kind == "segmentation"
        if fits and inputs.dtype == torch.uint8 and inputs.shape[1] == shape[0]:
            return inputs.to(dtype).sub_(255 * self.input_mean).div_(255 * self.input_std)
        inputs = as_float(inputs).to(dtype)
        if not fits:
            inputs = resized(inputs, shape[1:])
        return (inputs - self.input_mean) / self.input_std
