"""The `text` task: one column of a user's table is the input."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, model_validator

from spinbench import DataSource
from spinbench_plugins.table.columns import Column
from spinbench_plugins.table.encoding import (
    ColumnEncoding,
    TableEncoding,
    column_called,
)
from spinbench_plugins.table.files import read_table
from spinbench_plugins.table.grid import Layout, RawTable
from spinbench_plugins.table.task import ParsedTable, Table
from spinbench_plugins.tasks.splitting import equal_rows

_NO_SEPARATOR = "\x1f"
_log = logging.getLogger("spinbench")


class Text(Table):
    """A column of text in your own CSV, Excel or Parquet table, for a model that reads text."""

    version = "1"

    column: str

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if self.column.casefold() == self.target.casefold():
            raise ValueError("column is the text to read, so it cannot be the target too.")
        if unused := {"drop", "keep", "day_first", "totals"} & {k for k, value in self if value}:
            raise ValueError(f"{min(unused)} is for the task 'table'. Remove it.")
        return self

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[NDArray[Any], Mapping[str, Sequence[Any]]]:
        encoding = TypeAdapter(TableEncoding).validate_python(source.reading)
        table = self._read_new(path, encoding)
        texts = _texts(table, self.column)
        if len(blank := np.flatnonzero(texts.is_blank())):
            where = table.where(blank[0])
            _log.warning("%s: %d of the texts are blank, such as on %s.", path, len(blank), where)
        rows = np.arange(len(table.lines))
        return self._inputs(encoding, {"text": texts}, rows), self._identity(encoding, table)

    def _layouts(self, encoding: TableEncoding) -> Iterator[Layout]:
        layouts = list(super()._layouts(encoding))
        # A file of texts alone may have commas without quotes.
        for layout in (*layouts, replace(layouts[0], separator=_NO_SEPARATOR)):
            yield replace(layout, skips_summary=False, has_footnotes=False)

    def _inputs(
        self, encoding: TableEncoding, columns: Mapping[str, Column], rows: NDArray[Any]
    ) -> NDArray[Any]:
        texts = next(iter(columns.values()))
        return np.array(texts.labels, object)[texts.values[rows], None]

    def _parse(self, path: Path, as_version_1: bool) -> ParsedTable:
        wanted = [self.column, self.target]
        layout = Layout(self.header, self.header_line, self.separator, self.sheet, wanted)
        table = read_table(path, replace(layout, skips_summary=False))
        name, target = (column_called(each, table) for each in wanted)
        written, blank = len(table.lines), np.flatnonzero(_texts(table, name).is_blank())
        if len(blank) == written:
            table.fail(f"'{name}' is blank throughout. Name the column that holds the text.")
        table = table.without(blank)
        alone = replace(table, columns={target: table.columns[target]})
        labels = self._read_columns(alone, target, as_version_1=False)
        self._vetted({}, labels, table, target)
        columns = {name: _texts(table, name), **labels}
        alike = [" ".join(text.casefold().split()) for text in columns[name].labels]
        groups = equal_rows(alike[number] for number in columns[name].values)
        training = self._labelled_rows("train", columns[target], groups)
        classes = self._classes(columns[target], training, table)
        carried = tuple(each for each in table.columns if each != target)
        encoding = TableEncoding(
            (ColumnEncoding(name, "category"),), target, classes, table.separator, carried=carried
        )
        usable = int((~columns[target].is_blank()).sum())
        kind = f"{len(classes)} classes" if classes else "a quantity"
        note = f"{path}: {usable:,} texts in '{name}', to predict '{target}' ({kind})."
        if usable < written:
            note += f" Rows left out for a blank text or target: {written - usable:,}."
        if classes and columns[target].kind == "number" and not self.kind:
            note += f' If {target} is a quantity, set kind = "regression".'
        return ParsedTable(table, columns, groups, encoding, (note,))


def _texts(table: RawTable, name: str) -> Column:
    """Every cell is taken at its word, "NA" and "null" too."""
    cells = table.columns[column_called(name, table)].to_pylist()
    texts = (
        "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip() for cell in cells
    )
    return Column("category", np.arange(len(cells)), tuple(texts))
