"""Finding the table among the cells of a sheet: its header, and the rows that are not data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spinbench import InputError

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.I)
_SUMMARY_LABEL = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|somme|gesamt(summe)?|mean|average|avg)"
    r"( ?\(.*\))?[.:]?",
    re.I,
)


@dataclass(frozen=True)
class Grid:
    """All the cells of a text file or a worksheet, titles and footnotes included."""

    columns: list[Any]
    """A pyarrow array of trimmed text for each column."""
    widths: NDArray[Any]
    """How many cells each row was written with."""
    lines: NDArray[Any]
    """The line on which each row ends."""
    separator: str = ""


@dataclass(frozen=True)
class RawTable:
    """The data rows of a file by column name, before any text is read as a number or a date."""

    path: Path
    columns: dict[str, Any]
    """pyarrow arrays: of text, or from Parquet of any type."""
    lines: NDArray[Any]
    """Where each row is in the file, for messages."""
    line_word: str = "line"
    separator: str = ""
    header_doubt: str = ""
    """If the header looks like a row of data, sentences that say so and what to do."""
    skipped_lines: tuple[int, ...] = ()
    """Titles, footnotes and closing totals."""

    def where(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.path}: {problem}")

    def without_last_row(self) -> "RawTable":
        return replace(
            self,
            columns={name: cells[:-1] for name, cells in self.columns.items()},
            lines=self.lines[:-1],
            skipped_lines=(*self.skipped_lines, int(self.lines[-1])),
        )


def grid_of_rows(rows: Sequence[Sequence[str]], trim: bool = True) -> Grid:
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*rows, fillvalue="")]
    if trim:
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    return Grid(columns, np.full(len(rows), len(columns)), np.arange(len(rows)) + 1)


def find_table(grid: Grid, header: bool | Sequence[str], path: Path) -> RawTable:
    """`header` is whether the table has one, or the names for a table that has none."""
    counts, extents = _filled_cells(grid)
    # Titles, comments and footnotes fill a single cell, or fewer than the rows of data do.
    wide = np.flatnonzero(counts > 1)
    if not len(wide):
        # A table to predict for may have a single column.
        wide = np.flatnonzero(counts)
    if len(wide) < (2 if header is True else 1):
        raise InputError(f"{path}: needs a header, and at least one row under it.")
    width = int(np.bincount(extents[wide]).argmax())
    if grid.separator == " ":
        is_full = extents[wide] == width
    else:
        # Without a header, the first row may end in blank cells.
        is_full = (extents if header is True else grid.widths)[wide] >= width
    first = int(wide[is_full][0])

    is_data = counts > 0
    skipped = [*np.flatnonzero(is_data[:first])]
    skipped += [
        row
        for row in np.flatnonzero(is_data[wide[-1] + 1 :]) + wide[-1] + 1
        if not re.match(r"[-+.\d]", grid.columns[0][row].as_py())
    ]
    is_data[skipped] = False
    if header is True:
        names = [" ".join(cell.split()) for cell in _row(grid, first)[: grid.widths[first]]]
        is_data &= ~_repeats_of(grid, first)
    else:
        like_first = is_data & (grid.widths == grid.widths[first])
        names = _given_names(header, int(extents[like_first].max()), path)
    rows = np.flatnonzero(is_data)
    while len(rows) > 2 and is_labelled_summary(grid.columns, int(rows[-1])):
        skipped.append(rows[-1])
        rows = rows[:-1]

    doubt = _header_doubt(grid, first, names, rows) if header is True else ""
    _check_widths(grid, extents, rows, names, path)
    columns = _by_name(grid, rows, names, doubt, path)
    lines = tuple(sorted(map(int, grid.lines[skipped])))
    line_word = "line" if grid.separator else "row"
    return RawTable(path, columns, grid.lines[rows], line_word, grid.separator, doubt, lines)


def is_labelled_summary(columns: Sequence[Any], row: int) -> bool:
    """Whether a row starts with a word such as Total, which its column has nowhere else."""
    for column in columns:
        cell = column[row].as_py()
        if cell not in ("", None):
            is_label = isinstance(cell, str) and _SUMMARY_LABEL.fullmatch(cell)
            return bool(is_label) and pc.sum(pc.equal(column, cell)).as_py() == 1
    return False


def _row(grid: Grid, row: int) -> list[str]:
    return [column[row].as_py() for column in grid.columns]


def _filled_cells(grid: Grid) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each row: how many cells are filled, and the number of the last filled column."""
    counts, extents = np.zeros((2, len(grid.lines)), np.int64)
    for number, column in enumerate(grid.columns, 1):
        is_filled = np.asarray(pc.binary_length(column)) > 0
        counts += is_filled
        extents[is_filled] = number
    return counts, extents


def _repeats_of(grid: Grid, row: int) -> NDArray[Any]:
    """Which rows equal this one. Files that were joined repeat their header."""
    same = np.arange(len(grid.lines))
    for column, cell in zip(grid.columns, _row(grid, row), strict=True):
        candidates = column if len(same) == len(column) else column.take(same)
        same = same[np.asarray(pc.equal(candidates, cell))]
    return np.isin(np.arange(len(grid.lines)), same)


def _given_names(header: bool | Sequence[str], width: int, path: Path) -> list[str]:
    if isinstance(header, bool):
        return [f"column{number}" for number in range(1, width + 1)]
    if len(header) != width:
        raise InputError(
            f"{path}: has {width} columns, and `header` lists {len(header)}. Name each column."
        )
    return list(header)


def _header_doubt(grid: Grid, first: int, names: list[str], rows: NDArray[Any]) -> str:
    """A header is doubted if most of its cells are numbers, or values of their own columns."""
    named = [(name, column) for name, column in zip(names, grid.columns, strict=False) if name]
    like_data = [
        name
        for name, column in named
        if _NUMBER.fullmatch(name) or name in column.take(rows[:200]).to_pylist()
    ]
    if 2 * len(like_data) <= len(named):
        return ""
    return (
        f"Line {grid.lines[first]} looks like data, not a header. If the file has none, set "
        f'header = false and a target from "column1" to "column{len(names)}", or name the '
        'columns with header = ["a", "b", ...].'
    )


def _check_widths(
    grid: Grid, extents: NDArray[Any], rows: NDArray[Any], names: list[str], path: Path
) -> None:
    named = max((number for number, name in enumerate(names, 1) if name), default=0)
    wrong = rows[(grid.widths[rows] < named) | (extents[rows] > len(names))]
    if len(wrong):
        raise InputError(
            f"{path}: line {grid.lines[wrong[0]]} has {grid.widths[wrong[0]]} cells, and the "
            f"header {named}. Complete it, remove it if it is not data, or put quotes round text "
            "that holds the separator."
        )


def _by_name(
    grid: Grid, rows: NDArray[Any], names: list[str], doubt: str, path: Path
) -> dict[str, Any]:
    if not len(rows):
        raise InputError(f"{path}: has a header and no rows. Add the data.")
    is_unbroken = rows[-1] - rows[0] + 1 == len(rows)
    columns = {}
    for name, column in zip(names, grid.columns, strict=False):
        if name in columns:
            raise InputError(f"{path}: two columns are called '{name}'. {doubt or 'Rename one.'}")
        # A column without a name is an index that pandas or R wrote, or a trailing separator.
        if name:
            columns[name] = column.slice(rows[0], len(rows)) if is_unbroken else column.take(rows)
    return columns
