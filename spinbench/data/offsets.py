"""Finding the columns that have to be centred before they are cast to float32.

Near 1.7e9, neighbouring float32 values are 128 apart. A column there with an sd of 17, such as
a minute's worth of timestamps, would be rounded to one or two values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The fewest float32 values that must fit within one sd of a column. A target needs more than a
# feature, since its noise may be a small part of its spread.
FEATURE_STEPS, TARGET_STEPS = 100, 1000

ROUNDING_OF_FLOAT64 = 1e-13
"""A column whose sd is a smaller share of its size is a constant, computed in several ways."""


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
