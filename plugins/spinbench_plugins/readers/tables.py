"""Tables from CSV or Parquet, as columns of numbers and columns of text."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError
from spinbench_plugins.readers.delimited import TextTable, read_delimited

_BLANKS = {"na", "n/a", "#n/a", "nan", "null", "\\n"}
_BLANKS_AMONG_NUMBERS = {"", "-", "?"}
_FEW_VALUES = 20
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s]{1,6}")
_DECORATED_NUMBER = re.compile(r"[-+\u2212($€£']*[.,]?\d[\d.,' ]*(e[-+]?\d+)?[ %)$€£-]*", re.I)
# By decimal mark. The other mark, a space or an apostrophe may group the thousands.
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?(([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[-+]?\d+)?",
        re.I | re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_PLAIN = {
    ".": str.maketrans({",": None, " ": None, "'": None, "\u2212": "-"}),
    ",": str.maketrans({",": ".", ".": None, " ": None, "'": None, "\u2212": "-"}),
}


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
    filled = [cell for cell in cells if cell not in _BLANKS_AMONG_NUMBERS]
    # 1st, 2nd and 3rd are categories. Hundreds of values such as 1.5kg are not.
    patterns = [_DECORATED_NUMBER] + [_WITH_UNIT] * (len(set(filled)) > _FEW_VALUES)
    numeric = sum(any(pattern.fullmatch(cell) for pattern in patterns) for cell in filled)
    if name in as_text or 2 * numeric < len(filled):
        return np.array(cells, dtype=object)

    def refuse(row: int, problem: str) -> NoReturn:
        raise InputError(
            f"{path}: line {table.lines[row]}: '{cells[row]}' in the column '{name}' {problem}. "
            f'Write it as 1234.5, leave it blank, or list the column under text = ["{name}"].'
        )

    readings = {mark: np.array([_number(cell, mark) for cell in cells]) for mark in _NUMBER}
    unread = {mark: np.flatnonzero(np.isinf(values)) for mark, values in readings.items()}
    mark = min(unread, key=lambda mark: len(unread[mark]))
    if len(unread[mark]):
        refuse(unread[mark][0], "is not a plain number")
    differing = np.flatnonzero(np.nan_to_num(readings["."] - readings[","]))
    if len(differing) and not any(map(len, unread.values())):
        usual = "." in cells[differing[0]] and table.delimiter != ";"
        mark = "." if usual else _decimal_mark(table) or refuse(differing[0], "reads two ways")
    return readings[mark]


def _number(cell: str, mark: str) -> float:
    """NaN for a blank, and infinity for what cannot be read with this decimal mark."""
    if cell in _BLANKS_AMONG_NUMBERS:
        return math.nan
    return float(cell.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(cell) else math.inf


def _decimal_mark(table: TextTable) -> str | None:
    """Whether 1,234 is a thousand, as far as the table's other numbers agree on it."""
    cells = {cell for column in table.columns.values() for cell in column}
    fitting = {tuple(mark for mark in _NUMBER if _NUMBER[mark].fullmatch(cell)) for cell in cells}
    certain = [marks[0] for marks in fitting if len(marks) == 1]
    return certain[0] if len(certain) == 1 else None
