"""Rows that are decoded only when they are used."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch.utils.data import IterableDataset

from spinbench.errors import InputError

_ITEMS_READ_TWICE = 16


@dataclass(frozen=True)
class LazyArray:
    """An array that is read on demand: row i is `read(items[i])`, of shape `row_shape`.

    Indexing by a slice or an array of rows reads nothing. `numpy.asarray` reads, in threads.
    """

    items: Sequence[Any]
    read: Callable[[Any], NDArray[Any]]
    row_shape: tuple[int, ...]
    row_dtype: DTypeLike = np.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.row_dtype)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "LazyArray":
        chosen = self.items[rows] if isinstance(rows, slice) else [self.items[row] for row in rows]
        return replace(self, items=chosen)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)

        def fill(rows: range) -> None:
            for row in rows:
                array[row] = self.read(self.items[row])

        workers = torch.get_num_threads()
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(fill, (range(first, len(self), workers) for first in range(workers))))
        return array if dtype is None else array.astype(dtype)


def inputs_and_targets(dataset: Any) -> tuple[LazyArray, NDArray[Any]]:
    """A torch Dataset's inputs, which are read again on demand, and all its targets."""
    name = type(dataset).__name__
    pairs = list(dataset) if isinstance(dataset, IterableDataset) else dataset
    if not len(pairs):
        raise InputError(f"{name}: is empty. It needs at least one (input, target) pair.")
    first_input, first_target = _pair(pairs[0], f"{name}[0]")
    wanted = (first_input.shape, first_input.dtype, first_target.shape)
    targets = []
    for row in range(len(pairs)):
        value, target = _pair(pairs[row], f"{name}[{row}]")
        if (value.shape, value.dtype, target.shape) != wanted:
            raise InputError(
                f"{name}[{row}]: has a {value.dtype} input {value.shape} and a target "
                f"{target.shape}, unlike item 0. Pad or resize all items to one shape and dtype."
            )
        if row < _ITEMS_READ_TWICE and value.tobytes() != _pair(pairs[row], name)[0].tobytes():
            raise InputError(
                f"{name}[{row}]: differs from one read to the next. Remove random transforms, "
                "as results are stored under a digest of the data."
            )
        targets.append(target)

    # A Dataset is written for one thread, and LazyArray reads in several.
    lock = threading.Lock()

    def read(row: int) -> NDArray[Any]:
        with lock:
            return _pair(pairs[row], name)[0]

    stacked = np.stack(targets)
    if stacked.shape[1:] == (1,):
        stacked = stacked[:, 0]
    return LazyArray(range(len(pairs)), read, first_input.shape, first_input.dtype), stacked


def _pair(item: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if not is_pair or not isinstance(item[0], torch.Tensor | np.ndarray | list):
        raise InputError(
            f"{name}: must be a pair (input, target) whose input is one tensor or array. "
            "Convert images with torchvision's PILToTensor or ToTensor."
        )
    value, target = (
        np.array(part.numpy(force=True) if isinstance(part, torch.Tensor) else part)
        for part in item
    )
    return value, target
