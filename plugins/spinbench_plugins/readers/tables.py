"""Tables from CSV or Parquet, as columns of numbers and columns of text."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError
from spinbench_plugins.readers.delimited import TextTable, read_delimited

_BLANKS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "\\n"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)
_DECORATED_NUMBER = re.compile(r"[-+($€£']*\d[\d.,' ]*[ %)$€£-]*")
_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.I)


def read_table(path: Path) -> TextTable:
    if path.suffix.lower() not in (".parquet", ".pq"):
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Name a CSV or Parquet file.")
        return read_delimited(path)
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: is truncated or not Parquet. Write it again.") from error
    columns = {
        name: ["" if cell is None else " ".join(str(cell).split()) for cell in cells]
        for name, cells in table.to_pydict().items()
        if not name.startswith("__index_level_")
    }
    return TextTable(columns, list(range(1, table.num_rows + 1)))


def typed_column(table: TextTable, name: str, path: Path, as_text: Collection[str]) -> NDArray[Any]:
    """Floats with NaN for blanks, or strings with "" for blanks.

    A column that is mostly numbers must be all numbers: as categories it would fail silently.
    """
    cells = ["" if cell.lower() in _BLANKS else cell for cell in table.columns[name]]
    spelled = [cell.replace("\u2212", "-") for cell in cells]
    if _has_decimal_commas(spelled, table.delimiter):
        spelled = [cell.replace(",", ".") for cell in spelled]
    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in spelled]
    numeric = sum(
        number or bool(_DECORATED_NUMBER.fullmatch(cell))
        for number, cell in zip(is_number, spelled, strict=True)
    )
    if name in as_text or 2 * numeric < sum(map(bool, cells)):
        return np.array(cells, dtype=object)
    for line, cell, number in zip(table.lines, cells, is_number, strict=True):
        if cell and not number:
            raise InputError(
                f"{path}: line {line}: '{cell}' in the column '{name}' is not a plain number. "
                f'Write it as 1234.5, leave it blank, or list the column under text = ["{name}"].'
            )
    return np.array([float(cell) if cell else math.nan for cell in spelled])


def _has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    """1,234 may be a thousand. It takes a semicolon file, or a cell that cannot be, to decide."""
    commas = [cell for cell in cells if "," in cell]
    if (
        not commas
        or any("." in cell for cell in cells)
        or not all(map(_COMMA_DECIMAL.fullmatch, commas))
    ):
        return False
    return delimiter == ";" or not all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", c) for c in commas)
