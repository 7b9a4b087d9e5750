"""Checking the split that a task hands over, and casting it to the dtypes that the core uses."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from torch.utils.data import Dataset

from spinbench.contracts.lazy import LazyArray
from spinbench.contracts.task import VOID, Split
from spinbench.errors import InputError

Rows = NDArray[Any] | LazyArray
# The fewest float32 values that must fit within one sd of a column. A target needs more than a
# feature, since its noise may be a small part of its spread.
FEATURE_STEPS, TARGET_STEPS = 100, 1000

ROUNDING_OF_FLOAT64 = 1e-13
"""A column whose sd is a smaller share of its size is a constant, computed in several ways."""


def checked(split: Split, name: str, train: Split | None = None) -> Split:
    """The split in the core's dtypes, or an error that says what is wrong with it.

    Numbers become float32, unless they are so far from zero that it would blur them. Then they
    stay float64 until the network has centred them. Test and validation rows follow the choice
    that was made for `train`, the checked training split.
    """
    if not isinstance(split, Split) or isinstance(split.inputs, Dataset):
        raise InputError(
            f"{name}: `load` must return a spinbench.Split of arrays. "
            "For a torch Dataset, return Split.from_dataset(dataset, classes)."
        )
    inputs, targets = _as_rows(split.inputs), _as_rows(split.targets)
    is_text = inputs.dtype.kind in "OU" and inputs.shape[1:] in ((), (1,))
    if is_text := is_text and all(isinstance(each, str) for each in np.ravel(inputs)):
        inputs = np.asarray(inputs, object).reshape(-1, 1)
    as_is = is_text or split.as_is or (len(inputs.shape) > 2 and inputs.dtype.kind == "f")
    are_images = not as_is and len(inputs.shape) == 4 and inputs.dtype == np.uint8
    has_known_form = are_images or len(inputs.shape) == 2 or (as_is and len(inputs.shape) > 2)
    if not is_text and not (has_known_form and inputs.dtype.kind in "fiub"):
        raise InputError(
            f"{name}: inputs must be uint8 images (rows, channels, height, width), numbers "
            f"(rows, features), floats with more axes, strings, or integers in a Split with "
            f"as_is=True, not {inputs.dtype} {inputs.shape}."
        )
    are_masks = (
        len(inputs.shape) == 4
        and targets.shape == (len(inputs), *inputs.shape[2:])
        and bool(split.classes)
    )
    if not len(inputs) or not (are_masks or targets.shape == inputs.shape[:1]):
        raise InputError(
            f"{name}: has {len(inputs)} inputs and targets of shape {targets.shape}. "
            "It needs at least one row, and one target for each."
        )

    if are_images:
        inputs = _cast(inputs, np.uint8)
    elif not as_is:
        inputs = _as_floats(np.asarray(inputs), FEATURE_STEPS, train.inputs if train else None)
    elif not is_text:
        inputs = _cast(inputs, np.float32 if inputs.dtype.kind == "f" else np.int64)
    if not isinstance(inputs, LazyArray):
        check_inputs(inputs, as_is, name)

    if not (are_masks and isinstance(targets, LazyArray)):
        targets = np.asarray(targets)
        check_targets(targets, split.classes, name)
        if split.classes is None:
            targets = _as_floats(targets, TARGET_STEPS, train.targets if train else None)
        else:
            targets = _cast(targets, np.uint8 if are_masks else np.int64)
    groups = None if split.groups is None else np.asarray(split.groups)
    identity = {key: np.asarray(values) for key, values in split.identity.items()}
    if any(
        each is not None and each.shape != (len(inputs),) for each in (groups, *identity.values())
    ):
        raise InputError(
            f"{name}: `groups` and each column of `identity` need a value for each row."
        )
    return replace(
        split, inputs=inputs, targets=targets, as_is=as_is, groups=groups, identity=identity
    )


def check_inputs(inputs: NDArray[Any], as_is: bool, name: str) -> None:
    if inputs.dtype.kind != "f":
        return
    if as_is and not np.isfinite(inputs).all():
        raise InputError(f"{name}: an input is NaN or infinite. Replace it, or remove its row.")
    if np.isinf(inputs).any():
        raise InputError(f"{name}: an input is infinite. Remove it, or leave it blank.")


def check_targets(targets: NDArray[Any], classes: int | None, name: str) -> None:
    if targets.dtype.kind not in "fiub" and classes is None:
        raise InputError(f"{name}: targets must be numbers, not {targets.dtype}. Convert them.")
    if classes is None:
        if not np.isfinite(targets).all():
            raise InputError(f"{name}: a target is NaN or infinite. Remove its row.")
        return
    allowed = [*range(classes), VOID] if targets.ndim == 3 else range(classes)
    wrong = targets[~np.isin(targets, allowed)]
    if len(wrong):
        raise InputError(
            f"{name}: has the label {wrong[0]}, but classes run from 0 to {classes - 1}. "
            "Check that these are the right files."
        )


def _as_rows(rows: Any) -> Rows:
    return rows if isinstance(rows, LazyArray) else np.asarray(rows)


def _cast(rows: Rows, dtype: DTypeLike) -> Rows:
    if isinstance(rows, LazyArray):
        return replace(rows, row_dtype=dtype)
    return np.require(rows, dtype, ["C", "W"])


def _as_floats(values: NDArray[Any], steps: int, in_training: Rows | None) -> Rows:
    if in_training is None:
        needs_float64 = bool(far_from_zero(values, steps).any())
    else:
        needs_float64 = in_training.dtype == np.float64
    return _cast(values, np.float64 if needs_float64 else np.float32)


def far_from_zero(values: NDArray[Any], steps: int) -> NDArray[np.bool_]:
    """For each column, whether fewer than `steps` float32 values fit within its sd."""
    columns = values.reshape(len(values), -1).T
    if np.can_cast(values.dtype, np.float32):
        return np.zeros(len(columns), bool)
    return np.array([_is_far(column, steps) for column in columns], bool)


def _is_far(column: NDArray[Any], steps: int) -> bool:
    known = column[np.isfinite(column)].astype(np.float64)
    if not len(known):
        return False
    size, std = abs(known.mean()), known.std()
    return bool(ROUNDING_OF_FLOAT64 * size < std < steps * np.spacing(np.float32(size)))
