"""Paired t tests over seeds. A value that a seed lacks is NaN."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Array = NDArray[Any]


@dataclass(frozen=True)
class Differences:
    """For each row: NaN where it shares too few seeds with the reference."""

    mean: Array
    margin: Array
    p: Array


def paired(rows: Array, reference: Array, test_ratio: float = 0.0) -> Differences:
    """Each of `rows` less `reference`, with a 95 % interval and a two-sided p value.

    Where splits overlap, the variance of the mean is (1/n + `test_ratio`) times that of one seed,
    and not 1/n times it (Nadeau and Bengio, 2003).
    """
    differences = rows - reference
    count = np.isfinite(differences).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(differences, 1) / count
        variance = np.nansum((differences - mean[:, None]) ** 2, 1) / (count - 1)
        error = np.where(count > 1, np.sqrt(variance * (1 / count + test_ratio)), np.nan)
        t = np.where((mean == 0) & (count > 1), 0.0, mean / error)
    quantiles = stdtrit(np.arange(-1, rows.shape[1]), 0.975)
    return Differences(mean, quantiles[count] * error, 2 * stdtr(count - 1, -np.abs(t)))


def holm(p: Array) -> Array:
    """Adjusted p values (Holm, 1979). NaN is no test, and does not count."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def ranks(rows: Array, test_ratio: float, significance: float) -> Array:
    """One plus the number of rows that are significantly lower, corrected over all pairs."""
    p_values, losers = [np.empty(0)], [np.empty(0, np.int32)]
    for index in range(len(rows) - 1):
        later = paired(rows[index + 1 :], rows[index], test_ratio)
        p_values.append(later.p)
        losers.append(np.where(later.mean > 0, np.arange(index + 1, len(rows)), index).astype("i"))
    beaten = np.concatenate(losers)[holm(np.concatenate(p_values)) < significance]
    return 1 + np.bincount(beaten, minlength=len(rows))
