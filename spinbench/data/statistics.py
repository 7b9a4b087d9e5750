"""What is measured on a training split: its moments, and how many observations it holds."""

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.task import VOID, Split
from spinbench.data.checking import FEATURE_STEPS, ROUNDING_OF_FLOAT64, TARGET_STEPS, far_from_zero
from spinbench.data.splits import chunks, info_of, targets_of


def standardization(train: Split) -> dict[str, Tensor]:
    """A TaskNetwork's buffers: the mean and sd of each channel or feature, and of the target.

    The mean of data that lie far from zero is given in two parts, an offset and the rest, as one
    float32 number would be too coarse for it.
    """
    buffers: dict[str, Tensor] = {}
    if not train.as_is:
        is_image = info_of(train).is_image
        mean, std = _image_moments(train) if is_image else _feature_moments(train)
        buffers |= {"input_mean": mean, "input_std": std}
    if train.classes is None:
        targets = targets_of(train).double()
        buffers["target_mean"] = targets.mean()
        buffers["target_std"] = torch.tensor(targets.std(correction=0).item() or 1.0)
    columns = (("input", train.inputs, FEATURE_STEPS), ("target", train.targets, TARGET_STEPS))
    for name, values, steps in columns:
        if values.dtype == np.float64 and far_from_zero(np.asarray(values), steps).any():
            buffers[f"{name}_offset"] = offset = buffers[f"{name}_mean"].float()
            buffers[f"{name}_mean"] = buffers[f"{name}_mean"] - offset
    return {name: value.float() for name, value in buffers.items()}


def observations(train: Split) -> int:
    """The number of terms in the likelihood: rows, or labelled pixels for segmentation."""
    if info_of(train).kind != "segmentation":
        return len(train.targets)
    return max(1, sum(int(np.count_nonzero(chunk != VOID)) for chunk in chunks(train.targets)))


def _image_moments(train: Split) -> tuple[Tensor, Tensor]:
    counts = torch.zeros(train.inputs.shape[1], 256, dtype=torch.float64)
    for chunk in chunks(train.inputs):
        for channel, pixels in enumerate(torch.from_numpy(chunk).unbind(1)):
            counts[channel] += torch.bincount(pixels.flatten(), minlength=256)
    shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256).double() / 255
    mean = shares @ levels
    std = (shares * (levels - mean[:, None]).square()).sum(1).sqrt()
    return mean.view(-1, 1, 1), torch.where(std > 1e-9, std, 1).view(-1, 1, 1)


def _feature_moments(train: Split) -> tuple[Tensor, Tensor]:
    """The mean and sd of each feature, over the cells that are not blank."""
    features = torch.from_numpy(np.asarray(train.inputs)).double()
    mean = features.nanmean(0).nan_to_num()
    std = (features - mean).square().nanmean(0).nan_to_num().sqrt()
    # Scaling an indicator would put a rare category dozens of sds out.
    indicator = ((features == 0) | (features == 1) | features.isnan()).all(0)
    # Training says nothing about a constant feature, so it is silenced wherever it does vary.
    rounding = ROUNDING_OF_FLOAT64 if train.inputs.dtype == np.float64 else 1e-9
    constant = std <= rounding * mean.abs()
    return mean, std.masked_fill(indicator, 1).masked_fill(constant, torch.inf)
