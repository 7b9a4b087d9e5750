"""Operations on checked splits: choosing rows, converting images, and fingerprinting."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo, Split, held_out
from spinbench.data.checking import Rows, check_inputs, check_targets
from spinbench.data.checking import checked as checked
from spinbench.data.pixels import grey, resized
from spinbench.errors import InputError

RowNumbers = NDArray[np.int64]

FEWEST_TRAINING_ROWS = 2
_VALIDATION_SHARE = 0.1
_CHUNK_VALUES = 2**24
LARGEST_SPLIT_BYTES = 2**31
_LARGEST_ROW_BYTES = 2**20


def info_of(split: Split) -> DataInfo:
    shape = tuple(split.inputs.shape[1:])
    as_is: Literal["float32", "int64"] | None = None
    if split.as_is:
        as_is = "float32" if split.inputs.dtype.kind == "f" else "int64"
    is_text = split.inputs.dtype == object
    if split.classes is None:
        return DataInfo("regression", shape, 1, as_is, is_text)
    if len(split.targets.shape) == 3:
        return DataInfo("segmentation", shape, int(split.classes), as_is)
    return DataInfo("classification", shape, int(split.classes), as_is, is_text)


def targets_of(split: Split) -> torch.Tensor:
    return torch.from_numpy(np.asarray(split.targets))


def fits_in_memory(split: Split) -> bool:
    """Whether a split is kept decoded. Large images never are, however few there are of them."""
    row = math.prod(split.inputs.shape[1:]) * split.inputs.dtype.itemsize
    return row <= _LARGEST_ROW_BYTES and row * len(split.inputs) <= LARGEST_SPLIT_BYTES


def decoded_if_small(split: Split) -> Split:
    if not fits_in_memory(split):
        return split
    return replace(split, inputs=np.asarray(split.inputs), targets=np.asarray(split.targets))


def chunks(rows: Rows) -> Iterator[NDArray[Any]]:
    """The rows, decoded a few at a time."""
    step = max(1, _CHUNK_VALUES // math.prod(rows.shape[1:]))
    return (np.asarray(rows[start : start + step]) for start in range(0, len(rows), step))


def content_order(split: Split) -> RowNumbers:
    """The row numbers, sorted by a digest of each row's input and then of its target."""

    def digests(rows: Rows) -> list[bytes]:
        return [hashlib.sha256(content_of(row)).digest() for chunk in chunks(rows) for row in chunk]

    keys = list(zip(digests(split.inputs), digests(split.targets), strict=True))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def validation_rows(rows: int) -> int:
    """How many of a task's training rows are held out for validation."""
    return max(1, round(_VALIDATION_SHARE * rows))


def hold_out(split: Split, name: str, order: RowNumbers | None = None) -> tuple[Split, Split]:
    """Training and validation rows: the same ones for every seed, prior and machine.

    `order` rearranges the rows first, without the memory that a rearranged copy would take.
    """
    rows = len(split.inputs)
    if rows < 3:
        raise InputError(f"{name}: has too few rows to hold some out. It needs at least 3.")
    if order is None:
        order = np.arange(rows)
    groups = None if split.groups is None else split.groups[order]
    validates = held_out(np.argsort(_fixed_shuffle(rows)), validation_rows(rows), groups)
    return take(split, order[~validates]), take(split, order[validates])


def limited(split: Split, limit: int | None) -> Split:
    """At most `limit` rows, from all over the split, since files may be sorted by class."""
    if limit is None or limit >= len(split.inputs):
        return split
    rows = np.sort(_fixed_shuffle(len(split.inputs))[:limit])
    return replace(take(split, rows), partial=True)


def share_of(split: Split, share: float) -> Split:
    """A share of the rows, from all over the split. It holds the rows of every smaller share."""
    rows = len(split.inputs)
    # Another shuffle than the one that has already chosen these rows.
    return take(split, np.sort(_fixed_shuffle(rows, seed=1)[: rows_in_share(rows, share)]))


def rows_in_share(rows: int, share: float) -> int:
    return min(rows, max(FEWEST_TRAINING_ROWS, round(share * rows)))


def take(split: Split, rows: RowNumbers) -> Split:
    return replace(
        split,
        inputs=split.inputs[rows],
        targets=split.targets[rows],
        groups=None if split.groups is None else split.groups[rows],
        identity={name: values[rows] for name, values in split.identity.items()},
    )


def tokenized(split: Split, model: Model) -> tuple[Split, int]:
    """The split with any text as token ids, and how many texts were cut."""
    if split.inputs.dtype != object:
        return split, 0
    ids, cut = token_ids(model, np.ravel(split.inputs).tolist())
    return replace(split, inputs=ids), cut


def token_ids(model: Model, texts: Sequence[str]) -> tuple[NDArray[np.int64], int]:
    rows, cut = model.tokenize(texts)
    ids = np.full((len(rows), max(1, *map(len, rows))), -1)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return ids, cut


def shaped_like(split: Split, shape: tuple[int, ...], name: str) -> Split:
    """Out-of-distribution images at the size and channels of the task's own."""
    own = split.inputs.shape[1:]
    if own == shape:
        return split
    are_images = len(own) == len(shape) == 3 and not split.as_is
    if not are_images or not (own[0] == shape[0] or {own[0], shape[0]} == {1, 3}):
        raise InputError(f"{name}: inputs of shape {own} cannot become {shape}. Change `ood`.")
    converted = [_converted(torch.from_numpy(chunk), shape) for chunk in chunks(split.inputs)]
    return replace(split, inputs=torch.cat(converted).numpy())


def fingerprint(split: Split, name: str, *, labelled: bool = True) -> str:
    """A digest of the decoded data, whatever files they came from.

    It reads every row, so it also checks the values that were not decoded before.
    """
    arrays = (split.inputs, split.targets) if labelled else (split.inputs,)
    header: list[object] = [
        [[array.dtype.name, array.shape] for array in arrays],
        info_of(split).outputs if labelled else 0,
    ]
    if split.as_is:
        header.append("as is")
    hashed = hashlib.sha256(json.dumps(header).encode())
    for chunk in chunks(split.inputs):
        check_inputs(chunk, split.as_is, name)
        hashed.update(content_of(chunk))
    if labelled:
        for chunk in chunks(split.targets):
            check_targets(chunk, split.classes, name)
            hashed.update(np.ascontiguousarray(chunk).data)
    return hashed.hexdigest()


def content_of(array: NDArray[Any]) -> bytes:
    return json.dumps(array.tolist()).encode() if array.dtype == object else array.tobytes()


def _fixed_shuffle(rows: int, seed: int = 0) -> RowNumbers:
    # RandomState is the one NumPy generator whose stream is promised never to change.
    return np.random.RandomState(seed).permutation(rows)


def _converted(images: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    pixels = grey(images.float()) if images.shape[1] > shape[0] else images.float()
    return resized(pixels, shape[1:]).round().clamp(0, 255).byte().expand(-1, *shape)
