"""Rows that are decoded only when they are used."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


@dataclass(frozen=True)
class LazyArray:
    """Stands for a uint8 array whose row i is `read(items[i])`, of shape `row_shape`.

    Indexing by a slice or an array of rows reads nothing; `numpy.asarray` reads, in threads.
    """

    items: Sequence[Any]
    read: Callable[[Any], NDArray[Any]]
    row_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "LazyArray":
        chosen = self.items[rows] if isinstance(rows, slice) else [self.items[row] for row in rows]
        return replace(self, items=chosen)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.empty(self.shape, np.uint8)

        def fill(rows: range) -> None:
            for row in rows:
                array[row] = self.read(self.items[row])

        workers = torch.get_num_threads()
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(fill, (range(first, len(self), workers) for first in range(workers))))
        return array if dtype is None else array.astype(dtype)
