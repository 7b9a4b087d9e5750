"""Batches on the device. A split that fits stays there whole, and a larger one streams."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.settings import AugmentSettings, TrainingSettings
from spinbench.contracts.task import DataInfo, Split
from spinbench.data.augment import Augmenter
from spinbench.data.splits import fits_in_memory

Batch = tuple[Tensor, Tensor]

_VALUES_GATHERED = 2**16


class DeviceSplit:
    """A split that serves batches on a device."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split, self.device = split, device
        self._resident = self._moved(self._read(slice(None))) if fits_in_memory(split) else None

    def __len__(self) -> int:
        return len(self.split.inputs)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        if self._resident is None:
            return self._streamed(torch.arange(len(self)).split(batch_size))
        inputs, targets = self._resident
        return zip(inputs.split(batch_size), targets.split(batch_size), strict=True)

    def shuffled(self, order: Tensor, sizes: list[int]) -> Iterator[Batch]:
        if self._resident is None:
            return self._streamed(order.split(sizes))
        return self._gathered(*self._resident, order.to(self.device), sizes)

    @staticmethod
    def _gathered(
        inputs: Tensor, targets: Tensor, order: Tensor, sizes: list[int]
    ) -> Iterator[Batch]:
        """Small batches are gathered many at a time, as the calls cost more than the copying."""
        together = max(1, _VALUES_GATHERED // (inputs[0].numel() * max(sizes)))
        groups = [sizes[start : start + together] for start in range(0, len(sizes), together)]
        for rows, group in zip(order.split([*map(sum, groups)]), groups, strict=True):
            parts = (whole.index_select(0, rows).split(group) for whole in (inputs, targets))
            yield from zip(*parts, strict=True)

    def _streamed(self, batches: Sequence[Tensor]) -> Iterator[Batch]:
        """Batches from the files. Each is decoded while the one before it is in use."""
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(self._read, batches[0].numpy())
            for rows in batches[1:]:
                ready, pending = pending.result(), pool.submit(self._read, rows.numpy())
                yield self._moved(ready)
            yield self._moved(pending.result())

    def _read(self, rows: "slice | np.ndarray") -> Batch:
        inputs, targets = np.asarray(self.split.inputs[rows]), np.asarray(self.split.targets[rows])
        return torch.from_numpy(inputs), torch.from_numpy(targets)

    def _moved(self, batch: Batch) -> Batch:
        return batch[0].to(self.device), batch[1].to(self.device)


@dataclass(frozen=True)
class TrainingBatches:
    """The shuffled and augmented batches of a training split."""

    data: DeviceSplit
    info: DataInfo
    settings: TrainingSettings
    augment: AugmentSettings

    @property
    def sizes(self) -> list[int]:
        """The size of each batch of an epoch.

        Every row is used. BatchNorm cannot take a single row, so that joins the batch before.
        """
        size = self.settings.batch_size
        full, rest = divmod(len(self.data), size)
        sizes = [size] * full
        if full and rest == 1 and self.info.kind != "segmentation":
            sizes[-1] += 1
        elif rest:
            sizes.append(rest)
        return sizes * self.settings.passes

    def epoch(self, seed: int) -> Iterator[Batch]:
        """One epoch's batches. They depend on `seed` alone, not on the device or other draws."""
        random, sizes = np.random.default_rng(seed), self.sizes
        passes = [random.permutation(len(self.data)) for _ in range(self.settings.passes)]
        order = torch.from_numpy(np.concatenate(passes))
        device, stored_size = self.data.device, self.data.split.inputs.shape[2:]
        augment = Augmenter(
            self.info, self.augment, self.settings, sizes, random, device, stored_size
        )
        for number, (inputs, targets) in enumerate(self.data.shuffled(order, sizes)):
            yield augment(number, inputs, targets)
