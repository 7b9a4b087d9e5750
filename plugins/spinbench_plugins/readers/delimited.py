"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from spinbench import InputError, read_text

_DELIMITERS = ",;\t|"
_SNIFFED_LINES = 200


@dataclass(frozen=True)
class TextTable:
    """Trimmed cells by column, and the line on which each row ends."""

    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str = ","


def read_delimited(path: Path) -> TextTable:
    text = read_text(path).rstrip("\x1a")
    if declared := re.match(r'"?sep=(.)"?[ \t]*(?:\r\n|\r|\n)', text):
        delimiter, text = declared[1], "\n" + text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
    try:
        rows = _rows(text, delimiter)
    except csv.Error as error:
        raise InputError(f"{path}: is not CSV ({error}). Check its quotes.") from error
    # Titles, comments and footnotes fill a single cell, or fewer than the rows of data do.
    wide = [number for number, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1]
    if len(wide) < 2:
        raise InputError(f"{path}: needs a header, and rows of at least two columns.")
    width = statistics.mode(_filled_width(rows[number][1]) for number in wide)
    first = next(number for number in wide if _filled_width(rows[number][1]) >= width)
    (_, header), *body = rows[first:]
    notes = rows[wide[-1] + 1 :]
    body = [
        row
        for row in body
        if row[1] != header and not (row in notes and not re.match(r"[-+.\d]", row[1][0]))
    ]
    return TextTable(_by_column(header, body, path), [line for line, _ in body], delimiter)


def _by_column(
    header: list[str], body: list[tuple[int, list[str]]], path: Path
) -> dict[str, list[str]]:
    named = _filled_width(header)
    for line, cells in body:
        if len(cells) < named or any(cells[len(header) :]):
            raise InputError(
                f"{path}: line {line} has {len(cells)} cells, and the header {named}. "
                "Complete it, or put quotes round text that holds the separator."
            )
    columns = {}
    # A column without a name is an index that pandas or R wrote, or a trailing separator.
    for index, name in enumerate(header):
        if name in columns:
            raise InputError(f"{path}: two columns are called '{name}'. Rename one.")
        if name:
            columns[name] = [cells[index] for _, cells in body]
    return columns


def _filled_width(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell) + 1


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many lines this delimiter cuts into the same number of cells, and that number."""
    start = "\n".join(text[:1_000_000].splitlines()[:_SNIFFED_LINES])
    try:
        widths = Counter(len(cells) for _, cells in _rows(start, delimiter) if len(cells) > 1)
    except csv.Error:
        return 0, 0
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
