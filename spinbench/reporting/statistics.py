"""Means over seeds, paired t tests, and the ranks that follow from them.

Scores are arrays with a row for each entry and a column for each seed. A missing score is NaN.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Array = NDArray[Any]
SIGNIFICANCE, POWER = 0.05, 0.8
MOST_SEEDS = 1000
# Scores may have been rounded to single precision.
_ROUNDING = 1e-4


class Estimate(NamedTuple):
    """A mean over seeds, and the half-width of its 95 % t interval if there are several."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Iterable[float], test_ratio: float = 0.0) -> Self:
        """`test_ratio` widens the interval for overlapping splits, as in `paired`."""
        scores = np.array([*values])
        if len(scores) < 2:
            return cls(float(scores[0]), None)
        error = scores.std(ddof=1) * math.sqrt(1 / len(scores) + test_ratio)
        return cls(float(scores.mean()), float(stdtrit(len(scores) - 1, 0.975) * error))


class PairedTests(NamedTuple):
    """A paired test for each row. A row that shares under two seeds with the reference has NaN."""

    mean: Array
    margin: Array
    p: Array
    seeds: Array
    spread: Array
    """The standard deviation of one seed's difference."""


@dataclass(frozen=True)
class Difference:
    """One entry's score less another's, paired by seed."""

    mean: float
    margin: float | None
    """The half-width of the 95 % interval, uncorrected like `p`. None if all seeds differ alike."""
    p: float
    significant: bool
    """After Holm's correction over all the differences from the same reference."""
    seeds: int
    spread: float


@dataclass(frozen=True)
class Rank:
    """An entry's position by mean, and the 95 % interval of its true position."""

    position: int
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.position} ({self.low}\N{EN DASH}{self.high})"


def spell(value: Estimate | Difference | None) -> str:
    """Such as "0.0720 ±0.0011", with fewer decimals for larger numbers. A difference is signed."""
    if value is None:
        return "-"
    size = max(abs(value.mean), value.margin or 0)
    style = ".4f" if size < 10 else ".2f" if size < 1e3 else ".0f" if size < 1e7 else ".3g"
    text = f"{'+' if isinstance(value, Difference) and value.mean > 0 else ''}{value.mean:{style}}"
    return text if value.margin is None else f"{text} ±{value.margin:{style}}"


def paired(rows: Array, reference: Array, test_ratio: float = 0.0) -> PairedTests:
    """Each of `rows` less `reference`, with a 95 % interval and a two-sided p value.

    Where splits overlap, the variance of the mean is (1/n + `test_ratio`) times that of one seed,
    and not 1/n times it (Nadeau and Bengio, 2003). Differences that are all equal, as accuracies'
    may be, say nothing of their spread. They get a sign test, and no interval.
    """
    differences = rows - reference
    count = np.isfinite(differences).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(differences, 1) / count
        variance = np.nansum((differences - mean[:, None]) ** 2, 1) / (count - 1)
        spread = np.sqrt(np.where(count > 1, variance, np.nan))
        error = spread * np.sqrt(1 / count + test_ratio)
        t = np.where((mean == 0) & (count > 1), 0.0, mean / error)
    quantile_by_count = stdtrit(np.arange(-1, rows.shape[1]), 0.975)
    p = 2 * stdtr(count - 1, -np.abs(t))
    are_equal = spread < _ROUNDING * np.abs(mean)
    p = np.where(are_equal, 2.0 ** (1 - count), p)
    margin = np.where(are_equal, np.nan, quantile_by_count[count] * error)
    return PairedTests(mean, margin, p, count, spread)


def holm(p: Array) -> Array:
    """Adjusted p values (Holm, 1979). NaN stands for no test, and does not count."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def differences_from(scores: Array, reference: int, test_ratio: float) -> list[Difference | None]:
    """Each row less the row `reference`. None for that row, and where no test is possible."""
    tests = paired(scores, scores[reference], test_ratio)
    tests.p[reference] = np.nan
    corrected = holm(tests.p)
    return [
        Difference(
            mean=float(tests.mean[row]),
            margin=None if np.isnan(tests.margin[row]) else float(tests.margin[row]),
            p=float(tests.p[row]),
            significant=bool(corrected[row] < SIGNIFICANCE),
            seeds=int(tests.seeds[row]),
            spread=float(tests.spread[row]),
        )
        if np.isfinite(corrected[row])
        else None
        for row in range(len(scores))
    ]


def significantly_lower(scores: Array, test_ratio: float) -> Array:
    """At [i, j], whether row i is significantly lower than row j, corrected over all pairs."""
    count = len(scores)
    if count < 2:
        return np.zeros((count, count), bool)
    p = [paired(scores[row + 1 :], scores[row], test_ratio).p for row in range(count - 1)]
    apart = np.zeros((count, count), bool)
    apart[~np.tri(count, dtype=bool)] = holm(np.concatenate(p)) < SIGNIFICANCE
    means = scores.mean(1)
    lower: Array = (apart | apart.T) & (means[:, None] < means)
    return lower


def ranks(scores: Array, lower: Array) -> list[Rank]:
    """The rank of each row, where all rows have every seed. Equal means share a position.

    `lower` comes from `significantly_lower`. An interval leaves out as many places at each end as
    there are rows significantly better, and worse (after Mogstad et al., 2024).
    """
    means = scores.mean(1)
    positions = 1 + np.searchsorted(np.sort(means), means)
    lows, highs = 1 + lower.sum(0), len(scores) - lower.sum(1)
    return [Rank(*map(int, row)) for row in zip(positions, lows, highs, strict=True)]


def seeds_needed(difference: Difference, comparisons: int, test_ratio: float) -> int | None:
    """The seeds in all that would show a difference as large as the observed one, 4 times in 5.

    The test is held to Holm's strictest level. None means more than MOST_SEEDS.
    """
    if difference.mean == 0:
        return None
    seeds = np.arange(difference.seeds + 1, MOST_SEEDS + 1)
    threshold = stdtrit(seeds - 1, 1 - SIGNIFICANCE / comparisons / 2) + stdtrit(seeds - 1, POWER)
    errors = difference.spread * np.sqrt(1 / seeds + test_ratio)
    enough = seeds[abs(difference.mean) >= threshold * errors]
    if difference.margin is None:
        enough = seeds[2.0 ** (1 - seeds) < SIGNIFICANCE / comparisons]
    return int(enough[0]) if enough.size else None
