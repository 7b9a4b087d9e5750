"""Opening a table in any of the formats that are read: delimited text, Excel and Parquet."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spinbench import InputError
from spinbench_plugins.table.delimited import read_delimited
from spinbench_plugins.table.grid import (
    Grid,
    Layout,
    RawTable,
    find_table,
    grid_of_rows,
    is_labelled_summary,
)

_OTHER_FORMATS = {
    ".xlsx": "a damaged or password-protected workbook",
    ".xls": "an Excel 97 workbook",
    ".xlsb": "a binary Excel workbook",
    ".ods": "an OpenDocument spreadsheet",
    ".json": "JSON",
    ".jsonl": "JSON",
    ".dta": "a Stata file",
    ".sav": "an SPSS file",
    ".mat": "a MATLAB file",
    ".feather": "a Feather file",
    **dict.fromkeys((".npy", ".npz"), "a NumPy file"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "an R file"),
    **dict.fromkeys((".zip", ".gz", ".bz2", ".xz"), "compressed"),
}


def read_table(path: Path, layout: Layout) -> RawTable:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path, layout)
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a CSV, .xlsx or Parquet file.")
    if suffix in (".xlsx", ".xlsm") and zipfile.is_zipfile(path):
        return find_table(_read_worksheet(path, layout.sheet), layout, path)
    if suffix in (".json", ".jsonl"):
        raise _other_format(path)
    try:
        # Programs export delimited text under many names, .xls among them.
        grid = read_delimited(path, layout.separator)
    except InputError as error:
        if suffix in _OTHER_FORMATS:
            raise _other_format(path) from error
        raise
    return find_table(grid, layout, path)


def _other_format(path: Path) -> InputError:
    return InputError(
        f"{path}: is {_OTHER_FORMATS[path.suffix.lower()]}, which is not read. "
        "Save it as CSV, .xlsx or Parquet."
    )


def _read_parquet(path: Path, layout: Layout) -> RawTable:
    import pyarrow.parquet as pq

    try:
        stored = pq.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: is truncated or not Parquet. Write it again.") from error
    if not stored.num_rows:
        raise InputError(f"{path}: has no rows. Add the data.")
    columns = {
        name: column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for name, column in zip(stored.column_names, stored.columns, strict=True)
        if not name.startswith("__index_level_")
    }
    table = RawTable(path, columns, np.arange(stored.num_rows) + 1, line_word="row")
    while len(table.lines) > 2 and is_labelled_summary([*table.columns.values()], -1, layout):
        table = table.without([-1])
    return table


def _read_worksheet(path: Path, wanted: str | None) -> Grid:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # About styles and extensions, which hold no data.
            warnings.simplefilter("ignore")
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            titles = [sheet.title for sheet in workbook.worksheets]
            sheets = {
                sheet.title: _cells(sheet)
                for sheet in workbook.worksheets
                if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible")
            }
    except Exception as error:  # a zip of other XML can raise anything
        raise InputError(
            f"{path}: is not an Excel workbook, or is damaged. Save it again."
        ) from error
    if wanted is not None and wanted not in titles:
        raise InputError(f"{path}: has no sheet '{wanted}'. Its sheets are: {', '.join(titles)}.")
    with_tables = [
        title
        for title, rows in sheets.items()
        if sum(sum(map(bool, cells)) > 1 for cells in rows) > 1
    ]
    if len(with_tables) > 1:
        raise InputError(
            f"{path}: has tables on the sheets {', '.join(with_tables)}. "
            f'Choose one, as in sheet = "{with_tables[0]}".'
        )
    return grid_of_rows(sheets[with_tables[0]] if with_tables else [])


def _cells(sheet: Any) -> list[list[str]]:
    # Some programs store a wrong size for the sheet, which would cut it short.
    sheet.reset_dimensions()
    return [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
