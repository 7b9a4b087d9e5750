"""Shuffled, augmented batches, cut from data that stay on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from spinbench.contracts.task import Split
from spinbench.suite.settings import AugmentSettings


@dataclass(frozen=True)
class DeviceSplit:
    inputs: Tensor
    targets: Tensor

    @classmethod
    def of(cls, split: Split, device: torch.device) -> "DeviceSplit":
        return cls(*(torch.from_numpy(array).to(device) for array in (split.inputs, split.targets)))

    def __len__(self) -> int:
        return len(self.inputs)


def batch_sizes(rows: int, batch_size: int) -> list[int]:
    """Every row is used. A last batch of one joins the one before, as BatchNorm cannot take it."""
    full, rest = divmod(rows, batch_size)
    if full and rest == 1:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * bool(rest)


def training_batches(
    split: DeviceSplit, batch_size: int, augment: AugmentSettings, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """One epoch. It depends on `seed` alone, not on the device or on what else draws numbers."""
    generator = torch.Generator().manual_seed(seed)
    rows, device = len(split), split.inputs.device
    sizes = batch_sizes(rows, batch_size)
    order = torch.randperm(rows, generator=generator)
    shifts = torch.randint(2 * augment.crop + 1, (rows, 2), generator=generator)
    flips = (torch.rand(rows, generator=generator) < 0.5) & augment.flip
    per_batch = (choices.to(device).split(sizes) for choices in (order, shifts, flips))
    for chosen, shift, flip in zip(*per_batch, strict=True):
        inputs = split.inputs.index_select(0, chosen)
        if augment.crop or augment.flip:
            inputs = crop_and_flip(inputs, augment.crop, shift, flip)
        yield inputs, split.targets.index_select(0, chosen)


def crop_and_flip(images: Tensor, padding: int, shifts: Tensor, flips: Tensor) -> Tensor:
    """Pad with black, cut each image out at its own (down, right) shift, and mirror some."""
    count, channels, height, width = images.shape
    down = torch.arange(height, device=images.device)
    across = torch.arange(width, device=images.device)
    rows = shifts[:, :1] + down
    columns = shifts[:, 1:] + torch.where(flips[:, None], width - 1 - across, across)
    pixels = rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]
    padded = F.pad(images, (padding,) * 4).flatten(2)
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
