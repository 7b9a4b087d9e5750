"""What is measured on a training split: its moments, and how many observations it holds."""

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.task import VOID, Split
from spinbench.data.splits import chunks, info_of, targets_of


def standardization(train: Split) -> dict[str, Tensor]:
    """A TaskNetwork's buffers: the mean and sd of each channel or feature, and of the target."""
    is_image = len(train.inputs.shape) == 4
    mean, std = _image_moments(train) if is_image else _feature_moments(train)
    buffers = {"input_mean": mean, "input_std": std}
    if train.classes is None:
        targets = targets_of(train).double()
        buffers["target_mean"] = targets.mean()
        buffers["target_std"] = torch.tensor(targets.std(correction=0).item() or 1.0)
    return {name: value.float() for name, value in buffers.items()}


def observations(train: Split) -> int:
    """Rows, or for segmentation labelled pixels, since each is a term of the likelihood."""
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
    """Over the cells that are not blank."""
    features = torch.from_numpy(np.asarray(train.inputs)).double()
    mean = features.nanmean(0).nan_to_num()
    std = (features - mean).square().nanmean(0).nan_to_num().sqrt()
    # Scaling an indicator would put a rare category dozens of sds out.
    indicator = ((features == 0) | (features == 1) | features.isnan()).all(0)
    # Training says nothing about a constant feature, so it is silenced wherever it does vary.
    constant = std <= 1e-9 * mean.abs()
    return mean, std.masked_fill(indicator, 1).masked_fill(constant, torch.inf)
