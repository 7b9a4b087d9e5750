"""Means over seeds, with Student's t intervals."""

import math
import statistics
from collections.abc import Sequence


def mean_and_margin(values: Sequence[float], test_ratio: float = 0.0) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95 % interval. One value has no interval.

    `test_ratio` widens it for overlapping splits (Nadeau and Bengio, 2003).
    """
    if len(values) < 2:
        return values[0], None
    from scipy.special import stdtrit

    standard_error = statistics.stdev(values) * math.sqrt(1 / len(values) + test_ratio)
    return statistics.fmean(values), float(stdtrit(len(values) - 1, 0.975)) * standard_error
