"""Splits of our own: a test split for data that come without one, and a share for each seed."""

import hashlib
from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, model_validator

from spinbench import DataSource, InputError, Split, held_out
from spinbench_plugins.tasks.images import Labelled, digest_of, lazy_images

TestShare = Annotated[float, Field(gt=0, lt=1)]
_TRAIN_ROWS, _VALIDATION_ROWS, _MOST_TEST_ROWS = 256, 64, 1000


def rows_of(
    split: str, count: int, test_share: float, groups: NDArray[Any] | None = None
) -> NDArray[Any]:
    """The split's row numbers. They never depend on labels or on a seed, and part no group."""
    in_test = held_out(np.random.RandomState(0).permutation(count), test_share * count, groups)
    return np.flatnonzero(in_test == (split == "test"))


def split_of_images(
    split: str, found: Labelled, size: int, test_share: float | None, source: DataSource
) -> Split:
    """All the images or, with a `test_share`, the split's own. Copies of a file stay together."""
    groups = None if is_version_1(source) else equal_rows(map(digest_of, found.images))
    rows = rows_of(split, len(found.labels), test_share, groups) if test_share else slice(None)
    return Split(
        lazy_images(found.images, (3, size, size), "crop")[rows],
        found.labels[rows],
        len(found.names),
        class_names=found.names,
        groups=None if groups is None else groups[rows],
    )


def is_version_1(source: DataSource) -> bool:
    """Whether a stored row is opened whose task let equal rows fall on both sides of a split."""
    return (source.stored_version or "").split("+")[-1] == "1"


def equal_rows(contents: Iterable[Hashable]) -> NDArray[Any] | None:
    """A number that equal rows share, or None if all differ."""
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(content, len(numbers)) for content in contents])
    return groups if len(numbers) < len(groups) else None


class SeedShares(BaseModel):
    """The options of a task that can give each seed rows that no other seed has.

    Its distinct rows are dealt into `disjoint_seeds` shares, and seed k takes share k: 256 rows to
    train, 64 to validate, and the rest, up to 1,000, to test. `irrelevant_copies` of the features
    are added, each with the rows of its own split shuffled.
    """

    disjoint_seeds: int = Field(default=0, ge=0, exclude_if=lambda count: not count)
    share: int | None = Field(default=None, ge=0, exclude_if=lambda share: share is None)
    irrelevant_copies: int = Field(default=0, ge=0, le=100, exclude_if=lambda count: not count)

    @model_validator(mode="after")
    def _share_exists(self) -> Self:
        if self.share is not None and self.share >= self.disjoint_seeds:
            raise ValueError("share must be below disjoint_seeds. Lower it, or remove it.")
        return self

    @abstractmethod
    def load_published(self, split: str, source: DataSource) -> Split:
        """A split as it is without these options."""

    def for_seed(self, seed: int) -> Self:
        if not self.disjoint_seeds or self.share is not None:
            return self
        if seed >= self.disjoint_seeds:
            raise InputError(
                f"seeds: seed k takes share k, and the task has disjoint_seeds = "
                f"{self.disjoint_seeds}. List seeds below that."
            )
        return self.model_copy(update={"share": seed})

    def load_validation(self, source: DataSource) -> Split | None:
        return self.load("validation", source) if self.disjoint_seeds else None

    def load(self, split: str, source: DataSource) -> Split:
        found = (self._share if self.disjoint_seeds else self.load_published)(split, source)
        if not self.irrelevant_copies:
            return found
        if len(found.inputs.shape) != 2:
            raise InputError("irrelevant_copies is for features, not for images. Remove it.")
        random, features = np.random.RandomState(len(split)), np.asarray(found.inputs)
        copies = [random.permutation(features) for _ in range(self.irrelevant_copies)]
        return replace(found, inputs=np.hstack([features, *copies]), feature_names=())

    def _share(self, split: str, source: DataSource) -> Split:
        whole = _distinct_rows(self.model_copy(update={"share": None}), source.folder, source.cache)
        size, held = len(whole.inputs) // self.disjoint_seeds, _TRAIN_ROWS + _VALIDATION_ROWS
        if size <= held:
            raise InputError(
                f"disjoint_seeds: {len(whole.inputs):,} distinct rows are too few for "
                f"{self.disjoint_seeds} shares of over {held}. Lower it."
            )
        own = np.arange(size) + size * (self.share or 0)
        parts = np.split(own, [_TRAIN_ROWS, held, held + _MOST_TEST_ROWS])
        rows = parts[("train", "validation", "test").index(split)]
        return replace(whole, inputs=whole.inputs[rows], targets=whole.targets[rows])


@lru_cache(maxsize=8)
def _distinct_rows(task: SeedShares, folder: Path | None, cache: Path) -> Split:
    """Shuffled from a sorted order, so that the order of the files does not matter."""
    parts = [task.load_published(split, DataSource(folder, cache)) for split in ("train", "test")]
    inputs = np.concatenate([part.inputs for part in parts])
    targets = np.concatenate([part.targets for part in parts])
    _, rows = np.unique(inputs, return_index=True, axis=0)
    rows = np.random.RandomState(0).permutation(rows)
    partial = any(part.partial for part in parts)
    return replace(parts[0], inputs=inputs[rows], targets=targets[rows], partial=partial)


class FewRows(BaseModel):
    """The options of a task that can do with fewer rows, whatever the order of its files.

    It keeps `shots` training rows of each class, of which the validation rows are a part, and
    `test_rows` of the test split.
    """

    shots: int | None = Field(default=None, gt=0, exclude_if=lambda count: count is None)
    test_rows: int | None = Field(default=None, gt=0, exclude_if=lambda count: count is None)

    def fewer(self, split: str, whole: Split) -> Split:
        if not (self.shots if split == "train" else self.test_rows):
            return whole
        inputs, targets = np.asarray(whole.inputs), np.asarray(whole.targets)
        contents = (row.encode() if isinstance(row, str) else row.tobytes() for row in inputs)
        rows = np.argsort([hashlib.sha256(content).hexdigest() for content in contents])
        if split == "train":
            kept = [rows[targets[rows] == label][: self.shots] for label in np.unique(targets)]
            rows = np.concatenate(kept)
        else:
            rows = rows[: self.test_rows]
        return replace(whole, inputs=inputs[rows], targets=targets[rows])
