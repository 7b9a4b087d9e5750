"""A network's draws on one split, in pieces that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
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
        layout = []
        for outputs, targets in blocks:
            values = outputs.numpy()
            file.write(values.tobytes())
            layout.append((values.shape, values.dtype, targets))

        def replay() -> Iterator[Block]:
            file.seek(0)
            for shape, dtype, targets in layout:
                values = np.empty(shape, dtype)
                file.readinto(values.data)
                yield torch.from_numpy(values), targets

        yield replay
