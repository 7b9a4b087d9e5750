"""A test split for data that come without one."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

TestShare = Annotated[float, Field(gt=0, lt=1)]


def rows_of(split: str, count: int, test_share: float) -> NDArray[Any]:
    """The split's row numbers. They depend on `count` alone, never on labels or on a seed."""
    in_test = np.random.RandomState(0).permutation(count) < test_share * count
    return np.flatnonzero(in_test == (split == "test"))
