"""Splitting delimited text, such as CSV, into cells. pyarrow parses; this finds the separator."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spinbench import InputError, read_text
from spinbench_plugins.table.grid import Grid, grid_of_rows

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
_LONGEST_ROW_BYTES = 2**22
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?<!,)(e[-+]?\d+)?|\?|nan?", re.I)


class _Fit(NamedTuple):
    """How well a separator divides the first lines of a file."""

    rows: int
    """How many lines it cuts into `width` cells."""
    width: int
    """The commonest number of cells in a line."""
    numbers: int
    """How many of all the cells are numbers, or stand for a missing one."""


def read_delimited(path: Path, separator: str | None) -> Grid:
    """Every cell of a text file. A `separator` of " " stands for any run of spaces and tabs."""
    text = read_text(path).rstrip("\x1a")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if declared := re.match(r'"?sep=(.)"?[ \t]*(?=\n)', text):
        separator, text = separator or declared[1], text[declared.end() :]
    sample = "\n".join(text[:1_000_000].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
    if re.search(r"^@relation\s", sample, re.I | re.M):
        raise InputError(f"{path}: is in Weka's ARFF format, which is not read. Save it as CSV.")
    separator = separator or _find_separator(sample)
    width = max(1, _fit(sample, separator).width)
    try:
        # pyarrow knows neither runs of spaces nor a space before an opening quote.
        if separator == " " or ('"' in text and ' "' in text):
            text = _standard_csv(text, separator)
        # The empty last line shows whether a quote was left open.
        content = f"{text}\n\n".encode()
        del text
        return _parse(content, separator, width, path)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path}: is not CSV ({error}). Check its quotes.") from error


def _find_separator(sample: str) -> str:
    separator = max(_SEPARATORS, key=lambda candidate: _fit(sample, candidate)[:2])
    usual, spaces = _fit(sample, separator), _fit(sample, " ")
    # Text has spaces too, so they separate only where nothing else does, or between numbers:
    # numbers aligned by both spaces and tabs, or numbers with decimal commas.
    if spaces.rows > 2 * usual.rows:
        return " "
    text_columns = 1 if separator == "\t" else 0
    all_numbers = spaces.numbers >= (spaces.rows - 1) * (spaces.width - text_columns)
    more_numbers = spaces.numbers > usual.numbers + spaces.rows * text_columns
    return " " if spaces.rows >= usual.rows and all_numbers and more_numbers else separator


def _fit(sample: str, separator: str) -> _Fit:
    try:
        rows = [cells for cells in _reader(sample, separator) if len(cells) > 1 and any(cells)]
    except csv.Error:
        rows = []
    counts = Counter(map(len, rows))
    count, width = max(((count, width) for width, count in counts.items()), default=(0, 0))
    numbers = sum(bool(_NUMBER.fullmatch(cell.strip())) for cells in rows for cell in cells)
    return _Fit(count, width, numbers)


def _reader(text: str, separator: str) -> Any:
    lines: Any = io.StringIO(text)
    if separator == " ":
        # NumPy writes its header as a comment.
        lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _standard_csv(text: str, separator: str) -> str:
    """The same lines, without the spaces that follow a separator."""
    rewritten = io.StringIO()
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    writer.writerows(_reader(text, separator))
    return rewritten.getvalue()


def _parse(content: bytes, separator: str, width: int, path: Path) -> Grid:
    irregular: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        irregular[row.number - 1] = row.text
        return "skip"

    has_quotes = b'"' in content
    names = [str(number) for number in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=_LONGEST_ROW_BYTES
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    columns, widths = table.columns, np.full(table.num_rows + len(irregular), width)
    if irregular:
        rows = [next(csv.reader([row], delimiter=separator)) for row in irregular.values()]
        positions = list(irregular)
        widths[positions] = [len(cells) for cells in rows]
        columns = _with_rows_inserted(columns, grid_of_rows(rows, trim=False).columns, positions)

    heights = np.ones(len(widths), np.int64)
    if has_quotes:
        heights += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
    if heights[-1] > 1:
        line = heights[:-1].sum() + 1
        raise InputError(f"{path}: line {line} opens a quote that is never closed. Close it.")
    trim = pc.ascii_trim_whitespace if content.isascii() else pc.utf8_trim_whitespace
    trimmed = [trim(column) for column in columns]
    return Grid(trimmed, widths, heights.cumsum(), separator)


def _with_rows_inserted(columns: list[Any], inserted: list[Any], positions: list[int]) -> list[Any]:
    """`columns` with the rows of `inserted` at `positions`. The narrower gets empty cells."""
    count = len(columns[0]) + len(positions)
    is_inserted = np.isin(np.arange(count), positions)
    order = np.argsort(np.argsort(is_inserted, kind="stable"))
    merged = []
    for index in range(max(len(columns), len(inserted))):
        above = columns[index].chunks if index < len(columns) else [pa.repeat("", len(columns[0]))]
        below = inserted[index] if index < len(inserted) else pa.repeat("", len(positions))
        merged.append(pa.chunked_array([*above, below], pa.string()).take(order))
    return merged
