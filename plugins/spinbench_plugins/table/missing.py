"""Marks and codes that stand for a missing value: applying those given, and noticing others."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spinbench_plugins.table.columns import Column, spelled
from spinbench_plugins.table.grid import RawTable, is_text

Marks = Sequence[str | float]

_MOST_CODES, _FEWEST_OTHER_VALUES, _MOST_LEVELS = 3, 5, 20
_NINES = re.compile(r"-?9\.?9[.9]*[78]?")
_ROWS_COMPARED = 50


def without_marks(table: RawTable, marks: Mapping[str, Marks]) -> RawTable:
    """The table with a blank for each cell that is written as one of its column's marks."""
    columns = dict(table.columns)
    for name in marks.keys() & columns.keys():
        cells = columns[name]
        if marks[name] and is_text(cells):
            texts = pa.array(map(spelled, marks[name]), cells.type)
            columns[name] = pc.if_else(pc.is_in(cells, texts), "", cells)
    return replace(table, columns=columns)


def without_codes(column: Column, marks: Marks) -> Column:
    """A column of numbers with a blank for each mark that is a number, however it was written."""
    for mark in marks if column.kind == "number" else ():
        with suppress(ValueError):
            # Parquet may hold a code such as -9.99 in single precision.
            is_code = np.isin(column.values, [float(mark), float(np.float32(mark))])
            column = replace(column, values=np.where(is_code, np.nan, column.values))
    return column


def refuse_codes(
    columns: Mapping[str, Column], marks: Mapping[str, Marks], table: RawTable
) -> None:
    """Stops at a repeated value far outside the rest of its column. `marks` are those given."""
    for name, given in marks.items():
        values = columns[name].values
        for sign in (1, -1) if columns[name].kind == "number" else ():
            codes = _low_codes(sign * values, sign, columns)
            if len(rows := np.flatnonzero(np.isin(values, codes))):
                rest = values[~np.isin(values, codes)]
                listed = ", ".join(map(_shortest, codes))
                advice = f"set missing = [{listed}]. If it is a measurement, set missing = []"
                if given:
                    advice = f'add it to `missing`. If it is a measurement, set keep = ["{name}"]'
                table.fail(
                    f"'{name}' is {listed} in {len(rows)} of its rows, such as "
                    f"{table.where(rows[0])}, and otherwise from {np.nanmin(rest):g} to "
                    f"{np.nanmax(rest):g}. If that stands for a missing value, {advice}."
                )


def _low_codes(values: NDArray[Any], sign: int, columns: Mapping[str, Column]) -> list[float]:
    """The lowest of `values` if they look like codes, times `sign`: as the file has them."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for size in range(min(_MOST_CODES, len(distinct) - 2), 0, -1):
        codes, rest = sign * distinct[:size], distinct[size:]
        gap = rest[0] - distinct[size - 1]
        # The other end is left out, as it may have a code too.
        spread = np.quantile(rest, 0.9, method="lower") - rest[0]
        repeats = min(_differing_rows(values == code, columns) for code in distinct[:size])
        nines = [bool(_NINES.fullmatch(f"{code:.7g}")) for code in codes]
        is_lone_negative = sign > 0 and codes[-1] < 0 <= rest[0] and (codes % 1 == 0).all()
        if len(rest) < _FEWEST_OTHER_VALUES:
            is_code = repeats > 1 and gap > 5 * np.ptp(rest) and codes.all()
        elif all(nines) or is_lone_negative:
            is_apart = gap > 3 * np.diff(rest[:10]).mean()
            is_spike = counts[:size].min() > 3 * counts[size + 1 : size + 6].max()
            is_among_fractions = is_lone_negative and (rest % 1 != 0).any()
            is_code = repeats > 1 and (is_apart or is_spike or is_among_fractions)
            is_code |= all(nines) and np.abs(codes).min() > 900 and gap > spread
        else:
            # The levels of a designed experiment, such as doses, are often far apart.
            spreads = 1 if len(rest) > _MOST_LEVELS else 4
            is_code = gap > spreads * spread and repeats > (1 if gap > 10 * np.ptp(rest) else 2)
        if is_code:
            return list(codes)
    return []


def _differing_rows(is_chosen: NDArray[Any], columns: Mapping[str, Column]) -> int:
    """How many of the chosen rows are not copies: a copied outlier is no code."""
    rows = np.flatnonzero(is_chosen)[:_ROWS_COMPARED]
    chosen = np.column_stack([column.values[rows] for column in columns.values()])
    is_all_alike = np.ptp(np.nan_to_num(chosen)) == 0
    return len(rows) if is_all_alike else len(set(map(bytes, chosen)))


def _shortest(code: float) -> str:
    """As it was typed, even if it was then stored in single precision."""
    return spelled(float(str(np.float32(code))) if np.float32(code) == np.float64(code) else code)
