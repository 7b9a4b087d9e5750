"""A network's draws on one split, in pieces that fit in memory."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
import torch
from torch import Tensor

Block = tuple[Tensor, Tensor]
"""Every draw's outputs for some rows, `(draws, rows, outputs)`, and the targets of those rows."""

_MOST_BYTES_IN_MEMORY = 2**26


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
