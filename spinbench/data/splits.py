"""Operations on decoded splits."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spinbench.contracts.lazy import LazyArray
from spinbench.contracts.task import VOID, DataInfo, Split
from spinbench.data.pixels import grey, resized
from spinbench.errors import InputError

Rows = NDArray[Any] | LazyArray

_VALIDATION_SHARE = 0.1
_CHUNK_VALUES = 2**24
_LARGEST_SPLIT_BYTES = 2**31
_LARGEST_ROW_BYTES = 2**20


def checked(split: Split, name: str) -> Split:
    """A task's split in the dtypes that the core uses, or an error that says what is wrong."""
    inputs, targets = (
        rows if isinstance(rows, LazyArray) else np.asarray(rows)
        for rows in (split.inputs, split.targets)
    )
    images = len(inputs.shape) == 4 and inputs.dtype == np.uint8
    if not (images or (len(inputs.shape) == 2 and inputs.dtype.kind in "fiub")):
        raise InputError(
            f"{name}: inputs must be uint8 images (rows, channels, height, width) or numbers "
            f"(rows, features), not {inputs.dtype} {inputs.shape}."
        )
    masks = images and targets.shape == (len(inputs), *inputs.shape[2:]) and bool(split.classes)
    if not len(inputs) or not (masks or targets.shape == inputs.shape[:1]):
        raise InputError(
            f"{name}: has {len(inputs)} inputs and targets of shape {targets.shape}. "
            "It needs at least one row, and one target for each."
        )
    if not images and np.isinf(inputs).any():
        raise InputError(f"{name}: an input is infinite. Remove it, or leave it blank.")
    if not isinstance(targets, LazyArray):
        _check_targets(targets, split.classes, name)
        wanted = np.uint8 if masks else np.float32 if split.classes is None else np.int64
        targets = np.require(targets, wanted, ["C", "W"])
    if not (images and isinstance(inputs, LazyArray)):
        inputs = np.require(inputs, np.uint8 if images else np.float32, ["C", "W"])
    return replace(split, inputs=inputs, targets=targets)


def info_of(split: Split) -> DataInfo:
    shape = tuple(split.inputs.shape[1:])
    if split.classes is None:
        return DataInfo("regression", shape, 1)
    masks = len(split.targets.shape) == 3
    return DataInfo("segmentation" if masks else "classification", shape, int(split.classes))


def targets_of(split: Split) -> torch.Tensor:
    return torch.from_numpy(np.asarray(split.targets))


def fits_in_memory(split: Split) -> bool:
    """Large images stream however few they are, so that memory never grows with their number."""
    row = math.prod(split.inputs.shape[1:]) * split.inputs.dtype.itemsize
    return row <= _LARGEST_ROW_BYTES and row * len(split.inputs) <= _LARGEST_SPLIT_BYTES


def decoded_if_small(split: Split) -> Split:
    if not fits_in_memory(split):
        return split
    return replace(split, inputs=np.asarray(split.inputs), targets=np.asarray(split.targets))


def chunks(rows: Rows) -> Iterator[NDArray[Any]]:
    step = max(1, _CHUNK_VALUES // math.prod(rows.shape[1:]))
    return (np.asarray(rows[start : start + step]) for start in range(0, len(rows), step))


def hold_out(split: Split, name: str) -> tuple[Split, Split]:
    """Training and validation rows: the same ones for every seed, prior and machine."""
    if len(split.inputs) < 3:
        raise InputError(f"{name}: has too few rows to hold some out. It needs at least 3.")
    order = _fixed_order(len(split.inputs))
    count = max(1, round(_VALIDATION_SHARE * len(order)))
    return _take(split, order[count:]), _take(split, order[:count])


def limited(split: Split, limit: int | None) -> Split:
    """At most `limit` rows, from all over the split, since files may be sorted by class."""
    if limit is None or limit >= len(split.inputs):
        return split
    return replace(_take(split, _fixed_order(len(split.inputs))[:limit]), partial=True)


def shaped_like(split: Split, shape: tuple[int, ...], name: str) -> Split:
    """Out-of-distribution inputs at the size and channels of the in-distribution ones."""
    own = split.inputs.shape[1:]
    if own == shape:
        return split
    if len(own) != 3 or len(shape) != 3 or not (own[0] == shape[0] or {own[0], shape[0]} == {1, 3}):
        raise InputError(f"{name}: inputs of shape {own} cannot become {shape}. Change `ood`.")
    converted = [_converted(torch.from_numpy(chunk), shape) for chunk in chunks(split.inputs)]
    return replace(split, inputs=torch.cat(converted).numpy())


def fingerprint(split: Split, name: str, *, labelled: bool = True) -> str:
    """A digest of the decoded data, whatever files they came from. It reads every row."""
    arrays = (split.inputs, split.targets) if labelled else (split.inputs,)
    header = [[array.dtype.name, array.shape] for array in arrays]
    hashed = hashlib.sha256(json.dumps([header, info_of(split).outputs * labelled]).encode())
    for array in arrays:
        for chunk in chunks(array):
            if array is split.targets:
                _check_targets(chunk, split.classes, name)
            hashed.update(np.ascontiguousarray(chunk).data)
    return hashed.hexdigest()


def _check_targets(targets: NDArray[Any], classes: int | None, name: str) -> None:
    if classes is None:
        if not np.isfinite(targets).all():
            raise InputError(f"{name}: a target is NaN or infinite. Remove its row.")
        return
    wrong = targets[~np.isin(targets, [*range(classes), *[VOID] * (targets.ndim == 3)])]
    if len(wrong):
        raise InputError(
            f"{name}: has the label {wrong[0]}, but classes run from 0 to {classes - 1}. "
            "Check that these are the right files."
        )


def _fixed_order(rows: int) -> NDArray[Any]:
    # RandomState is the one NumPy generator whose stream is promised never to change.
    return np.random.RandomState(0).permutation(rows)


def _take(split: Split, rows: NDArray[Any]) -> Split:
    rows = np.sort(rows)
    return replace(split, inputs=split.inputs[rows], targets=split.targets[rows])


def _converted(images: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    pixels = grey(images.float()) if images.shape[1] > shape[0] else images.float()
    return resized(pixels, shape[1:]).round().clamp(0, 255).byte().expand(-1, *shape)
