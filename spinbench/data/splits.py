"""Operations on decoded splits."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from spinbench.contracts.task import DataInfo, Split
from spinbench.errors import InputError

_VALIDATION_SHARE = 0.1
_LUMA = (0.299, 0.587, 0.114)
_RESIZE_ROWS = 256


def checked(split: Split, name: str) -> Split:
    """A task's split in the dtypes that the core uses, or an error that says what is wrong."""
    inputs, targets = np.asarray(split.inputs), np.asarray(split.targets)
    images = inputs.ndim == 4 and inputs.dtype == np.uint8
    if not (images or (inputs.ndim == 2 and inputs.dtype.kind in "fiub")):
        raise InputError(
            f"{name}: inputs must be uint8 images (rows, channels, height, width) or numbers "
            f"(rows, features), not {inputs.dtype} {inputs.shape}."
        )
    if not len(inputs) or targets.shape != inputs.shape[:1]:
        raise InputError(
            f"{name}: has {len(inputs)} inputs and targets of shape {targets.shape}. "
            "It needs at least one row, and one target for each."
        )
    if not (np.isfinite(targets).all() and (images or np.isfinite(inputs).all())):
        raise InputError(f"{name}: holds NaN or infinite values. Remove or fill them.")
    if split.classes is not None:
        wrong = targets[~np.isin(targets, np.arange(split.classes))]
        if len(wrong):
            raise InputError(
                f"{name}: has the label {wrong[0]}, but classes run from 0 to {split.classes - 1}. "
                "Check that these are the right files."
            )
    return replace(
        split,
        inputs=np.require(inputs, np.uint8 if images else np.float32, ["C", "W"]),
        targets=np.require(targets, np.float32 if split.classes is None else np.int64, ["C", "W"]),
    )


def info_of(split: Split) -> DataInfo:
    shape = tuple(split.inputs.shape[1:])
    if split.classes is None:
        return DataInfo("regression", shape, 1)
    return DataInfo("classification", shape, int(split.classes))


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
    chunks = torch.from_numpy(split.inputs).split(_RESIZE_ROWS)
    return replace(split, inputs=torch.cat([_converted(chunk, shape) for chunk in chunks]).numpy())


def fingerprint(split: Split, *, labelled: bool = True) -> str:
    """A digest of the decoded data, whatever files they came from."""
    arrays = (split.inputs, split.targets) if labelled else (split.inputs,)
    header = [[array.dtype.name, array.shape] for array in arrays]
    hashed = hashlib.sha256(json.dumps([header, info_of(split).outputs * labelled]).encode())
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _fixed_order(rows: int) -> NDArray[Any]:
    # RandomState is the one NumPy generator whose stream is promised never to change.
    return np.random.RandomState(0).permutation(rows)


def _take(split: Split, rows: NDArray[Any]) -> Split:
    rows = np.sort(rows)
    return replace(split, inputs=split.inputs[rows], targets=split.targets[rows])


def _converted(images: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    pixels = images.float()
    if pixels.shape[1] > shape[0]:
        pixels = (pixels * torch.tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    pixels = F.interpolate(pixels, shape[1:], mode="bilinear", antialias=True)
    return pixels.round().clamp(0, 255).byte().expand(-1, *shape)
