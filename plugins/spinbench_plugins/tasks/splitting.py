"""A test split for data that come without one."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spinbench import DataSource, Split, held_out
from spinbench_plugins.tasks.images import Labelled, digest_of, lazy_images

TestShare = Annotated[float, Field(gt=0, lt=1)]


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
