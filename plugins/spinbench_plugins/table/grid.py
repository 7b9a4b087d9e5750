"""Finding the table among the cells of a sheet: its header, and the rows that are not data."""

import re
from collections.abc import Collection, Sequence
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
_HEADER_ROWS_SEARCHED = 50
_SUMMARY_LABEL = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|somme|gesamt(summe)?|mean|average|avg)"
    r"( ?\(.*\))?[.:]?",
    re.I,
)


@dataclass(frozen=True)
class Layout:
    """What is known of a file before it is read. The first four are options of the task."""

    header: bool | Sequence[str] = True
    header_line: int | None = None
    separator: str | None = None
    sheet: str | None = None
    columns: Collection[str] = ()
    """Names that the header must have."""
    data_labels: Collection[str] | None = None
    """For a table to predict for: the texts, in lower case, that training took as data."""
    skips_summary: bool = True
    has_footnotes: bool = True
    """False for free text to predict for, which nothing tells from a footnote."""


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
    """Titles, footnotes and totals."""

    def where(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.path}: {problem}")

    def without(self, rows: Any) -> "RawTable":
        kept = np.delete(np.arange(len(self.lines)), rows)
        return replace(
            self,
            columns={name: cells.take(kept) for name, cells in self.columns.items()},
            lines=self.lines[kept],
            skipped_lines=tuple(sorted([*self.skipped_lines, *self.lines[rows].tolist()])),
        )


def is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def grid_of_rows(rows: Sequence[Sequence[str]], trim: bool = True) -> Grid:
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*rows, fillvalue="")]
    if trim:
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    return Grid(columns, np.full(len(rows), len(columns)), np.arange(len(rows)) + 1)


def find_table(grid: Grid, layout: Layout, path: Path) -> RawTable:
    header = layout.header
    counts, extents = _filled_cells(grid)
    # Titles, comments and footnotes fill a single cell, or fewer than the rows of data do.
    is_wide = counts > 1
    if not (is_wide.any() and layout.has_footnotes):
        # A table to predict for may have a single column.
        is_wide = counts > 0
    if layout.data_labels is not None:
        for row in np.flatnonzero(counts == 1):
            cell = grid.columns[0][row].as_py()
            is_wide[row] |= not cell or _is_value(cell) or cell.casefold() in layout.data_labels
    wide = np.flatnonzero(is_wide)
    if len(wide) < (2 if header is True else 1):
        raise InputError(f"{path}: needs a header, and at least one row under it.")
    first = _first_row(grid, layout, wide, extents, path)

    is_data = counts > 0
    skipped = [*np.flatnonzero(is_data[:first])]
    skipped += [
        row
        for row in np.flatnonzero(is_data[wide[-1] + 1 :]) + wide[-1] + 1
        if not _is_value(grid.columns[0][row].as_py())
    ]
    is_data[skipped] = False
    if header is True:
        names = _names_in(grid, first)
        is_data &= ~_repeats_of(grid, first)
    else:
        like_first = is_data & (grid.widths == grid.widths[first])
        names = _given_names(header, int(extents[like_first].max()), path)
    rows = np.flatnonzero(is_data)
    while len(rows) > 2 and is_labelled_summary(grid.columns, int(rows[-1]), layout):
        skipped.append(rows[-1])
        rows = rows[:-1]

    doubt = _header_doubt(grid, first, names, rows) if header is True else ""
    _check_widths(grid, extents, rows, names, path)
    columns = _by_name(grid, rows, names, doubt, path)
    lines = tuple(sorted(map(int, grid.lines[skipped])))
    line_word = "line" if grid.separator else "row"
    return RawTable(path, columns, grid.lines[rows], line_word, grid.separator, doubt, lines)


def is_labelled_summary(columns: Sequence[Any], row: int, layout: Layout) -> bool:
    """Whether a row starts with a word such as Total, which its column has nowhere else."""
    for column in columns if layout.skips_summary else ():
        cell = column[row].as_py()
        if cell not in ("", None):
            is_label = isinstance(cell, str) and _SUMMARY_LABEL.fullmatch(cell)
            is_new = bool(is_label) and cell.casefold() not in (layout.data_labels or ())
            return is_new and pc.sum(pc.equal(column, cell)).as_py() == 1
    return False


def summary_labels(table: RawTable) -> tuple[str, ...]:
    """The words such as Average that are among a table's data."""
    found = set()
    for cells in table.columns.values():
        if is_text(cells):
            pattern = f"^(?:{_SUMMARY_LABEL.pattern})$"
            is_label = pc.match_substring_regex(cells, pattern, ignore_case=True)
            found |= set(cells.filter(is_label).unique().to_pylist())
    return tuple(sorted(found))


def _first_row(
    grid: Grid, layout: Layout, wide: NDArray[Any], extents: NDArray[Any], path: Path
) -> int:
    """The header or, in a table that takes its names from the options, the first row of data."""
    has_header = layout.header is True
    if layout.header_line:
        start = layout.header_line if has_header else layout.header_line + 1
        wide = wide[grid.lines[wide] >= start]
        if len(wide) < 2:
            raise InputError(f"{path}: has no rows under header_line = {layout.header_line}.")
        return int(wide[0])
    width = int(np.bincount(extents[wide]).argmax())
    if grid.separator == " ":
        is_full = extents[wide] == width
    else:
        # Without a header, the first row may end in blank cells.
        is_full = (extents if has_header else grid.widths)[wide] >= width
    first = int(wide[is_full][0])
    wanted = {name.strip().casefold() for name in layout.columns}
    for row in (first, *wide[:_HEADER_ROWS_SEARCHED]) if has_header else ():
        names = [name.casefold() for name in _names_in(grid, row)]
        if wanted <= set(names):
            # A cell that recurs in its column is a value, whatever it says.
            named = [grid.columns[names.index(name)] for name in wanted]
            recurs = any(pc.sum(pc.equal(each, each[row])).as_py() > 1 for each in named)
            if row == first or not (recurs or any(map(_NUMBER.fullmatch, wanted))):
                return int(row)
    return first


def _is_value(cell: str) -> bool:
    return bool(re.match(r"[-+.\d]", cell))


def _names_in(grid: Grid, row: int) -> list[str]:
    return [" ".join(cell.split()) for cell in _row(grid, row)[: grid.widths[row]]]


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
        'columns with header = ["a", "b", ...]. If it is further down, set header_line.'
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
            advice = doubt or "Rename one, or set header_line if the header is on another line."
            raise InputError(f"{path}: two columns are called '{name}'. {advice}")
        # A column without a name is an index that pandas or R wrote, or a trailing separator.
        if name:
            columns[name] = column.slice(rows[0], len(rows)) if is_unbroken else column.take(rows)
    return columns
