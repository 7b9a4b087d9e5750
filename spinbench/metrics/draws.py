"""A network's draws on one split, in pieces that fit in memory, and what needs them all."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Block = tuple[Tensor, Tensor]
"""Every draw's outputs for some rows, `(draws, rows, outputs)`, and the targets of those rows."""

_MOST_BYTES_IN_MEMORY = 2**26
_FEWEST_DRAWS, _NOT_MIXED = 4, 1e6
_JOINT_ROWS, _PAIRS_PER_ROW, _MOST_PAIRED_ROWS = 10, 2, 1000


@dataclass(frozen=True)
class SplitDraws:
    """Two ways to go through the draws' outputs on a split. A call may run the network again."""

    blocks: Callable[[], Iterable[Block]]
    """All the draws for a few rows at a time, on the CPU."""
    batches: Callable[[], Iterable[tuple[Iterable[Tensor], Tensor]]]
    """For each batch, one draw's outputs at a time and the targets, on the device."""


class RowTable:
    """Named columns with a number for each row, which grow block by block.

    Not lists of tensors: small tensors that outlive each block's large ones fragment the heap, and
    memory then grows with the blocks after all.
    """

    def __init__(self) -> None:
        self._columns: dict[str, array[float]] = {}

    def add(self, columns: Mapping[str, Tensor]) -> None:
        for name, values in columns.items():
            self._columns.setdefault(name, array("d")).extend(values.tolist())

    def columns(self) -> dict[str, Tensor]:
        """In float64."""
        return {name: torch.from_numpy(np.array(values)) for name, values in self._columns.items()}


def joined(blocks: Iterable[Block]) -> Block:
    outputs, targets = zip(*blocks, strict=True)
    return torch.cat(outputs, 1), torch.cat(targets)


@contextmanager
def replayable(
    blocks: Iterable[Block], folder: Path | None
) -> Iterator[Callable[[], Iterator[Block]]]:
    """Keep blocks so that they can be read many times without running the network again.

    Beyond 64 MB they wait in a nameless file in `folder`, which ends with the process.
    """
    with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=str(folder) if folder else None) as file:
        count = 0
        for block in blocks:
            count += 1
            for tensor in block:
                np.save(file, tensor.numpy())

        def replay() -> Iterator[Block]:
            file.seek(0)
            for _ in range(count):
                yield torch.from_numpy(np.load(file)), torch.from_numpy(np.load(file))

        yield replay


def mixing_of(values: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
    """For `(chains, draws, values)`: each one's rank-normalised R-hat, and its bulk effective size.

    Vehtari et al., 2021. One chain is judged by its halves. Values that never vary count for
    nothing, unless none does.
    """
    from arviz_stats.base import array_stats

    draws = values.double().movedim(2, 0).numpy()
    varies = np.ptp(draws, axis=(1, 2)) != 0
    if draws.shape[2] < _FEWEST_DRAWS or not varies.any():
        return np.full(len(draws), _NOT_MIXED), np.ones(len(draws))
    half = draws.shape[2] // 2
    several = draws if draws.shape[1] > 1 else draws[..., : 2 * half].reshape(-1, 2, half)
    with np.errstate(all="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(several), nan=_NOT_MIXED).clip(max=_NOT_MIXED)
        ess = np.nan_to_num(array_stats.ess(draws), nan=1.0)
    return np.where(varies, r_hat, np.nan), np.where(varies, ess, np.nan)


class JointLoss:
    """The dyadic joint NLL of Osband et al., 2022, per row, gathered block by block.

    Ten rows are drawn from a pair of test rows, and all ten targets are scored together. The sum
    over those draws is exact. The pairs are a fixed random sample, from up to 1,000 of the rows.
    """

    def __init__(self) -> None:
        self._random = np.random.RandomState(0)
        self._ranks, self._kept = torch.empty(0), torch.empty(0)

    def add(self, log_likelihoods: Tensor) -> None:
        """Of each row's target under each draw: `(draws, rows)`."""
        ranks = torch.cat([self._ranks, torch.tensor(self._random.rand(log_likelihoods.shape[1]))])
        lowest = ranks.argsort()[:_MOST_PAIRED_ROWS]
        self._ranks, self._kept = ranks[lowest], torch.cat([self._kept, log_likelihoods.T])[lowest]

    def mean(self) -> float:
        rows, total = self._kept, 0.0
        for shift, own in product(range(1, 1 + _PAIRS_PER_ROW), range(_JOINT_ROWS + 1)):
            together = own * rows + (_JOINT_ROWS - own) * rows.roll(shift, 0)
            chance = math.comb(_JOINT_ROWS, own) / 2**_JOINT_ROWS
            total -= chance * (together.logsumexp(1) - math.log(rows.shape[1])).mean().item()
        return total / (_PAIRS_PER_ROW * _JOINT_ROWS)
