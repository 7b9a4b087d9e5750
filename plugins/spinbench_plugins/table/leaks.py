"""What would give a table's test rows away: a column that numbers them, and repeated rows."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench_plugins.table.columns import Column
from spinbench_plugins.table.grid import RawTable
from spinbench_plugins.tasks.splitting import equal_rows

_FEWEST_ROWS_IN_ORDER, _FEWEST_SHUFFLED_ROWS = 10, 30
_IDENTIFIER = re.compile(r"(?i:(.*[_ .-])?(id|index|nr|no|row)\.?)|.*[a-z](Id|ID)")
# Repeats are natural if there are at most so many distinct rows, with so many rows to each.
_NATURAL_REPEATS = ((10, 2), (100, 4))


def numbering_columns(features: Mapping[str, Column], table: RawTable) -> list[str]:
    """Those of distinct whole numbers that leave few gaps, or are called identifiers."""
    found, groups = [], _equal_features(features.values())
    # A row that was entered twice has its number twice.
    once = slice(None) if groups is None else np.unique(groups, return_index=True)[1]
    for name, column in features.items():
        if column.kind != "number":
            continue
        cells = column.values[once]
        values = cells[~np.isnan(cells)]
        if (rows := len(values)) < max(_FEWEST_ROWS_IN_ORDER, 0.9 * len(cells)):
            continue
        if (values % 1 != 0).any() or len(np.unique(values)) < rows:
            continue
        is_called_so = _IDENTIFIER.fullmatch(name)
        # A table of x and y has nothing else to learn from, and one of few cases numbers those.
        if not is_called_so and (len(features) == 1 or rows < 0.4 * len(column.values)):
            continue
        steps = np.diff(values)
        has_few_gaps = np.ptp(values) < (2 * rows if rows >= _FEWEST_SHUFFLED_ROWS else rows)
        if has_few_gaps or is_called_so:
            found.append(name)
        elif (steps > 0).all() or (steps < 0).all():
            table.fail(
                f"'{name}' holds whole numbers in order, and may only number the rows. If so, set "
                f'drop = ["{name}"]. If it is a real feature, set keep = ["{name}"].'
            )
    return found


def repeated_rows(features: Collection[Column]) -> NDArray[Any] | None:
    """A number that rows of equal features share. None if all differ, or repeats are natural."""
    groups = _equal_features(features)
    if groups is None:
        return None
    distinct = groups.max() + 1
    is_few = [
        distinct <= most and len(groups) >= each * distinct for most, each in _NATURAL_REPEATS
    ]
    # Rows that agree in two finely measured columns were copied, however few they are.
    measured = sum(len(np.unique(_as_the_network_sees(c))) > 0.8 * distinct for c in features)
    return None if is_few[0] or (is_few[1] and measured < 2) else groups


def _equal_features(features: Collection[Column]) -> NDArray[Any] | None:
    columns = [_as_the_network_sees(column) for column in features]
    if not columns:
        return None
    # Equal rows have equal sums, and sorting numbers is much quicker than comparing rows.
    sums = sum(np.sin(np.nan_to_num(values) + number) for number, values in enumerate(columns))
    if len(np.unique(sums)) == len(columns[0]):
        return None
    return equal_rows(map(bytes, np.column_stack(columns)))


def _as_the_network_sees(column: Column) -> NDArray[Any]:
    """Text that occurs once, such as a name, gets no indicator and so tells no rows apart."""
    if column.kind == "category":
        return np.where(np.bincount(column.values)[column.values] > 1, column.values, -1.0)
    # Adding zero turns -0.0 into 0.0.
    return np.asarray(np.nan_to_num(column.values, nan=np.inf) + 0.0)
