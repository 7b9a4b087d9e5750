"""A model together with its task's preprocessing and likelihood."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench.contracts.task import DataInfo, Split

_STATISTICS_VALUES = 2**22


class TaskNetwork(nn.Module):
    """From raw inputs to logits, or to a mean and a noise sd in the target's units.

    Images may be uint8, or floats from 0 to 1.
    """

    input_mean: Tensor
    input_std: Tensor
    target_mean: Tensor
    target_std: Tensor

    def __init__(self, model: nn.Module, info: DataInfo) -> None:
        super().__init__()
        self.model, self.info = model, info
        per_channel = (info.input_shape[0], *[1] * (len(info.input_shape) - 1))
        self.register_buffer("input_mean", torch.zeros(per_channel))
        self.register_buffer("input_std", torch.ones(per_channel))
        if info.kind == "regression":
            self.register_buffer("target_mean", torch.zeros(()))
            self.register_buffer("target_std", torch.ones(()))
            self.log_noise = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() != 1 + len(self.info.input_shape):
            inputs = inputs.reshape(-1, *self.info.input_shape)
        if inputs.dtype == torch.uint8 and inputs.dim() == 4:
            inputs = inputs / 255
        inputs = inputs.to(self.input_mean.dtype)
        outputs: Tensor = self.model((inputs - self.input_mean) / self.input_std)
        if self.info.kind != "regression":
            return outputs
        mean = outputs.reshape(len(inputs)) * self.target_std + self.target_mean
        return torch.stack([mean, (self.log_noise.exp() * self.target_std).expand_as(mean)], dim=1)


def standardization(train: Split) -> dict[str, Tensor]:
    """A TaskNetwork's buffers: the mean and sd of each channel or feature, and of the target."""
    inputs = train.inputs
    axes = (0, *range(2, inputs.ndim))
    step = max(1, _STATISTICS_VALUES // math.prod(inputs.shape[1:]))
    chunks = [inputs[start : start + step] for start in range(0, len(inputs), step)]
    count = inputs.size / inputs.shape[1]
    mean = sum(chunk.sum(axes, np.float64, keepdims=True) for chunk in chunks) / count
    variance = sum(np.square(chunk - mean).sum(axes, keepdims=True) for chunk in chunks) / count
    unit = 255 if inputs.dtype == np.uint8 else 1
    moments = {"input": (np.asarray(mean)[0] / unit, np.sqrt(variance)[0] / unit)}
    if train.classes is None:
        targets = train.targets.astype(np.float64)
        moments["target"] = (targets.mean(), targets.std())
    buffers = {}
    for name, (center, spread) in moments.items():
        constant = spread <= 1e-9 * np.abs(center)
        buffers[f"{name}_mean"] = torch.tensor(center, dtype=torch.float32)
        buffers[f"{name}_std"] = torch.tensor(np.where(constant, 1, spread), dtype=torch.float32)
    return buffers


def mean_nll(kind: str, outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean negative log-likelihood of a batch under a TaskNetwork's outputs."""
    if kind == "classification":
        return F.cross_entropy(outputs, targets)
    mean, std = outputs.unbind(1)
    return (0.5 * ((targets - mean) / std).square() + std.log()).mean() + math.log(2 * math.pi) / 2
