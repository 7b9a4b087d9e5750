"""Finding the rows of a table that are sums of other rows, by their numbers alone."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench_plugins.table.columns import MOST_CATEGORIES, Column

Rows = NDArray[Any]

_FEWEST_TERMS = 8
_MOST_COLUMNS = 20
_ROUNDED, _EXACT = 1e-3, 1e-9
_FALSE_ALARMS = 1e-3
_TOTAL = re.compile(r"(.* )?(sub-?)?totals?:?|(sub-?)?total .*", re.I)


def ends_in_a_total(columns: Mapping[str, Column]) -> bool:
    """Whether at least half of the last row's numbers are the sums of their columns."""
    values = _numbers(columns, most=None)
    return len(values) > 1 and bool(_agreements(values[-1:], *_summed(values[:-1])).any())


def certain_totals(columns: Mapping[str, Column]) -> Rows:
    """The rows that sum the whole table, a category, or all the rows since the last total."""
    values = _numbers(columns)
    if not values.size:
        return np.array([], int)
    groups = [np.zeros(len(values), int)]
    groups += [c.values for c in columns.values() if 1 < len(c.labels) <= MOST_CATEGORIES]
    kept = np.arange(len(values))
    # Once the subtotals are gone, the totals above them add up.
    while len(
        found := next(filter(len, _searches(values[kept], [g[kept] for g in groups])), kept[:0])
    ):
        kept = np.delete(kept, found)
    return np.delete(np.arange(len(values)), kept)


def doubtful_totals(columns: Mapping[str, Column]) -> Iterator[tuple[Rows, str]]:
    """Rows that may be totals, and why the first of them may."""
    for name, column in columns.items():
        labels = [
            n for n, text in enumerate(column.labels) if len(text) < 30 and _TOTAL.fullmatch(text)
        ]
        if labels:
            rows = np.flatnonzero(np.isin(column.values, labels))
            yield rows, f"has '{column.labels[column.values[rows[0]]]}' in '{name}'"
    values = _zero_for_blank(_numbers(columns))
    if len(rows := _improbable_sums(values)):
        yield rows, "is the sum of some rows above it"
    if len(rows := _improbable_sums(values[::-1])):
        yield len(values) - 1 - rows, "is the sum of some rows below it"


def _numbers(columns: Mapping[str, Column], most: int | None = _MOST_COLUMNS) -> Rows:
    """Of a wide table, the columns with the most distinct values."""
    found = [column.values for column in columns.values() if column.kind == "number"]
    found.sort(key=lambda values: -len(np.unique(values[:1000])))
    return np.array(found[:most]).T if found else np.empty((0, 0))


def _zero_for_blank(values: Rows) -> Rows:
    is_blank = np.isnan(values)
    return np.where(is_blank, 0, values) if is_blank.any() else values


def _searches(values: Rows, groups: list[Rows]) -> Iterator[Rows]:
    """What each way to search finds, with the totals under their rows and over them."""
    if len(values) < _FEWEST_TERMS:
        return
    last = len(values) - 1
    for column in _zero_for_blank(values).T:
        yield _tiling(column)
        yield last - _tiling(column[::-1])
    yield _running_totals(values)
    yield last - _running_totals(values[::-1])
    for group in groups:
        yield _group_totals(values, group)


def _summed(values: Rows) -> tuple[Rows, Rows, Rows]:
    """For each column: the sum, how many numbers went into it, and the largest of them."""
    terms = _zero_for_blank(values)
    return terms.sum(0), np.count_nonzero(terms, 0), np.abs(terms).max(0, initial=0)


def _agreements(rows: Rows, sums: Rows, terms: Rows, largest: Rows) -> Rows:
    """Which numbers are these sums, in the rows where at least half are."""
    agrees = (np.abs(rows - sums) <= _ROUNDED * np.abs(sums)) & (terms >= _FEWEST_TERMS)
    # Small whole numbers of both signs often add up to one of themselves.
    agrees &= (np.abs(rows) > largest) | (rows % 1 != 0)
    return np.asarray(agrees & (2 * agrees.sum(1) >= (~np.isnan(rows)).sum(1))[:, None])


def _are_sums(rows: Rows, sums: Rows, terms: Rows, largest: Rows) -> Rows:
    """Among many rows, some are close to a sum by chance. A total also outgrows its terms."""
    agrees = _agreements(rows, sums, terms, largest)
    return np.asarray((agrees & (np.abs(rows) > 2 * largest)).any(1) | (agrees.sum(1) > 2))


def _running_totals(values: Rows) -> Rows:
    """The rows that sum everything since the last such row."""
    found: list[int] = []
    start, span = 0, 64
    while start + _FEWEST_TERMS < len(values):
        window = values[start : start + span]
        terms = _zero_for_blank(window[:-1])
        sums = terms.cumsum(0)
        near = np.flatnonzero((np.abs(window[1:] - sums) <= _ROUNDED * np.abs(sums)).any(1))
        terms = terms[: near.max(initial=0) + 1]
        counts, largest = (terms != 0).cumsum(0), np.maximum.accumulate(np.abs(terms))
        is_sum = _are_sums(window[1:][near], sums[near], counts[near], largest[near])
        if is_sum.any():
            found.append(start + 1 + int(near[is_sum.argmax()]))
            start, span = found[-1] + 1, 64
        elif start + span >= len(values):
            break
        else:
            span *= 8
    return np.array(found, int)


def _tiling(column: Rows) -> Rows:
    """Totals of a few rows each. Any one may be chance, so together they must cover the table."""
    # Numbers of both signs keep returning to a sum that they have had.
    is_additive = np.count_nonzero(column) >= 0.8 * len(column) and np.mean(column < 0) < 0.1
    if not is_additive or len(np.unique(column[:1000])) < 9:
        return np.array([], int)
    found: list[int] = []
    start, total = 0, 0.0
    for row, value in enumerate(map(float, column)):
        if value and abs(value - total) <= _EXACT * abs(value):
            found.append(row)
            start, total = row + 1, 0.0
        elif row - start > 1000:
            break
        else:
            total += value
    of_several = np.array(found, int)[np.diff([-1, *found]) > 2]
    is_varied = len(np.unique(column[of_several])) >= max(3, len(found) / 10)
    return np.array(found if is_varied and start >= 0.8 * len(column) else [], int)


def _group_totals(values: Rows, groups: Rows) -> Rows:
    """The rows that sum one group, wherever they stand. Only the largest rows can."""
    size = (np.abs(_zero_for_blank(values)) / (np.nanmax(np.abs(values), 0, initial=1e-300))).sum(1)
    candidates = np.argsort(-size)[: 2 * (groups.max() + 1)]
    found = set()
    for group in np.flatnonzero(np.bincount(groups)):
        members, is_inside = np.flatnonzero(groups == group), groups[candidates] == group
        for row in (None, *candidates[is_inside][:1]):
            rows = candidates[~is_inside] if row is None else np.array([row])
            found |= set(rows[_are_sums(values[rows], *_summed(values[members[members != row]]))])
    return np.array(sorted(found), int)


def _improbable_sums(values: Rows) -> Rows:
    """Rows that equal the sum of three or more rows above them, more exactly than chance allows."""
    values = _independent_columns(values[:, (values >= 0).all(0) & values.any(0)])
    rows, width = values.shape
    sums = np.vstack([np.zeros(width), values.cumsum(0)])
    terms = np.vstack([np.zeros(width), (values > 0).cumsum(0)])
    chances = np.array([_chance_of_a_match(column) for column in values.T])
    found = set()
    for number, column in enumerate(values.T):
        ends = np.flatnonzero(column[3:] > column[2:-1] + column[1:-2]) + 3
        slack = _EXACT * values[ends] + 1e-15 * sums[-1]
        starts = np.searchsorted(
            sums[:, number], sums[ends, number] - column[ends] - slack[:, number]
        )
        agrees = np.abs(sums[ends] - sums[starts] - values[ends]) <= slack
        agrees &= terms[ends] - terms[starts] >= 3
        ends, agrees = ends[agrees[:, number]], agrees[agrees[:, number]]
        as_large = rows - np.searchsorted(np.sort(column), column[ends])
        ways = np.array([width * math.comb(width, count) for count in range(width + 1)])
        expected = as_large * ways[agrees.sum(1)] * np.where(agrees, chances, 1).prod(1)
        found |= set(ends[expected < _FALSE_ALARMS])
    return np.array(sorted(found), int)


def _independent_columns(values: Rows) -> Rows:
    """A column that is a multiple or a sum of others adds up whenever they do."""
    sample = values[:1000, : len(values)]
    if not sample.size:
        return sample
    new_part = np.abs(np.diagonal(np.linalg.qr(sample, mode="r")))
    return values[:, np.flatnonzero(new_part > 1e-3 * np.linalg.norm(sample, axis=0))]


def _chance_of_a_match(column: Rows) -> float:
    """That some run of rows adds up to a given value: by the column's last digit, or by repeats."""
    distinct, counts = np.unique(column[column > 0], return_counts=True)
    resolution = np.diff(distinct, prepend=0).min() / np.median(column[column > 0])
    repeats = (counts * (counts - 1)).sum() / max(1, counts.sum() * (counts.sum() - 1))
    return float(min(1, max(resolution, repeats)))
