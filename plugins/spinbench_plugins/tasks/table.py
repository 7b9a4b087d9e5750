"""The `table` task: a user's own CSV, Excel or Parquet file."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.readers.columns import Column, ColumnReader
from spinbench_plugins.readers.grid import RawTable
from spinbench_plugins.readers.tables import read_table
from spinbench_plugins.tasks.splitting import TestShare, rows_of
from spinbench_plugins.tasks.table_encoding import (
    TableEncoding,
    column_called,
    encode,
    encode_table,
    learn_columns,
    unknown_values,
)
from spinbench_plugins.tasks.table_notes import describe_table, find_warnings

_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_IN_A_TOTAL = 8
_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class _ParsedTable:
    """A file as the task understood it, from which both splits are cut."""

    columns: dict[str, Column]
    encoding: TableEncoding
    notes: tuple[str, ...]


# The table last parsed, by the task's options, the path and the digest of the file.
_last_parsed: dict[tuple[str, Path, str], _ParsedTable] = {}


def _is_unset(value: object) -> bool:
    return value is None


class Table(Task):
    """Your own CSV, Excel or Parquet table. Text becomes indicators, and cells may be blank."""

    version = "1"

    path: str
    target: str
    kind: Literal["regression", "classification"] | None = None
    drop: list[str] = []
    text: list[str] = []
    test_share: TestShare = 0.2
    header: bool | list[str] = Field(default=True, exclude_if=lambda header: header is True)
    separator: Literal[",", ";", "\t", "|", ":", " "] | None = Field(
        default=None, exclude_if=_is_unset
    )
    decimal: Literal[".", ","] | None = Field(default=None, exclude_if=_is_unset)
    day_first: bool | None = Field(default=None, exclude_if=_is_unset)
    sheet: str | None = Field(default=None, exclude_if=_is_unset)

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Nobody has tuned a rate for this table, and Adam forgives more than SGD at 0.1.
        dense = {"optimizer": "adam", "lr": 0.003, "final_lr": 0.0}
        fit = {"lr": 0.01} if protocol == "paper" else {}
        noise = {"noise": "validation"}
        return {"dense": dense | noise, "fit": fit | noise}

    def load(self, split: str, source: DataSource) -> Split:
        path = source.find(self.path)
        parsed = self._parsed(path)
        encoding, target = parsed.encoding, parsed.columns[parsed.encoding.target]
        rows = self._labelled_rows(split, target)
        return Split(
            encode(encoding, parsed.columns, rows),
            _targets(encoding, target, rows, path),
            classes=None if encoding.classes is None else len(encoding.classes),
            feature_names=encoding.feature_names,
            class_names=tuple(map(_spelled, encoding.classes or ())),
            notes=parsed.notes if split == "train" else (),
        )

    def encoding(self, source: DataSource) -> TableEncoding:
        """What the training rows decide about the features and the classes."""
        return self._parsed(source.find(self.path)).encoding

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.float64], Mapping[str, Sequence[int]]]:
        encoding, table = self.encoding(source), self._read_new(path)
        reader = ColumnReader(table, self.decimal, self.day_first)
        inputs = encode_table(encoding, reader)
        notes = unknown_values(encoding, reader, inputs)
        if table.skipped_lines:
            lines = ", ".join(map(str, table.skipped_lines[:10]))
            notes.append(f"Skipped as titles, footnotes or totals: {table.line_word} {lines}.")
        for note in notes:
            _log.warning("%s: %s", path, note)
        return inputs, {"line": table.lines.tolist()}

    def inputs_of(self, path: Path, encoding: TableEncoding) -> NDArray[np.float64]:
        """The features of every row of another table, which need not have the target."""
        reader = ColumnReader(self._read_new(path), self.decimal, self.day_first)
        return encode_table(encoding, reader)

    def _read_new(self, path: Path) -> RawTable:
        try:
            return read_table(path, self.header, self.separator)
        except InputError:
            # It may differ from the training table in ways that the options have to follow.
            if self.sheet:
                return read_table(path, self.header, self.separator, self.sheet)
            if isinstance(self.header, list):
                features = [name for name in self.header if name != self.target]
                return read_table(path, features, self.separator)
            raise

    def _parsed(self, path: Path) -> _ParsedTable:
        if not path.is_file():
            return self._parse(path)
        with path.open("rb") as file:
            key = (self.model_dump_json(), path, hashlib.file_digest(file, "sha256").hexdigest())
        if key not in _last_parsed:
            _last_parsed.clear()
            _last_parsed[key] = self._parse(path)
        return _last_parsed[key]

    def _parse(self, path: Path) -> _ParsedTable:
        table = read_table(path, self.header, self.separator, self.sheet)
        target = column_called(self.target, table)
        columns = self._read_columns(table, target)
        if _ends_in_a_total(columns):
            table = table.without_last_row()
            columns = self._read_columns(table, target)

        training = self._labelled_rows("train", columns[target])
        classes = self._classes(columns[target], training, table)
        features = {name: column for name, column in columns.items() if name != target}
        encoding = TableEncoding(learn_columns(features, training), target, classes)
        if not encoding.columns:
            table.fail(f"has no usable column beside '{target}'. Add some features.")

        description = describe_table(table, encoding, int((~columns[target].is_blank()).sum()))
        if classes and columns[target].kind == "number" and not self.kind:
            description += f' If {target} is a quantity, set kind = "regression".'
        notes = (description, *find_warnings(table, columns, encoding, training))
        return _ParsedTable(columns, encoding, tuple(f"{path}: {note}" for note in notes))

    def _read_columns(self, table: RawTable, target: str) -> dict[str, Column]:
        dropped = {column_called(name, table) for name in self.drop} - {target}
        as_text = {column_called(name, table) for name in self.text}
        reader = ColumnReader(table, self.decimal, self.day_first)
        return {
            name: reader.categories(name) if name in as_text else reader.read(name, name != target)
            for name in table.columns
            if name not in dropped
        }

    def _labelled_rows(self, split: str, target: Column) -> NDArray[Any]:
        rows = rows_of(split, len(target.values), self.test_share)
        return np.asarray(rows[~target.is_blank()[rows]])

    def _classes(
        self, target: Column, training: NDArray[Any], table: RawTable
    ) -> tuple[str, ...] | tuple[float, ...] | None:
        """None for regression. The training rows alone decide."""
        distinct = np.unique(target.values[training])
        if len(distinct) < 2:
            table.fail(f"'{self.target}' never varies. Choose another target.")
        if target.kind == "category":
            if self.kind == "regression":
                table.fail(f"'{self.target}' is text. Set kind = \"classification\".")
            return tuple(sorted(target.labels[position] for position in distinct))
        few_whole = len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct % 1 == 0).all()
        if self.kind == "classification" or (self.kind is None and few_whole):
            return tuple(map(float, distinct))
        return None


def _ends_in_a_total(columns: Mapping[str, Column]) -> bool:
    """Whether at least half of the last row's numbers are the sums of their columns."""
    is_sum = []
    for column in columns.values():
        if column.kind == "number" and not np.isnan(last := column.values[-1]):
            above = np.nan_to_num(column.values[:-1])
            is_sum.append(
                np.count_nonzero(above) >= _FEWEST_ROWS_IN_A_TOTAL
                and np.isclose(last, above.sum(), rtol=1e-3, atol=0)
                # Small whole numbers of both signs often add up to one of themselves.
                and (abs(last) > np.abs(above).max() or last % 1 != 0)
            )
    return bool(any(is_sum) and 2 * sum(is_sum) >= len(is_sum))


def _targets(
    encoding: TableEncoding, target: Column, rows: NDArray[Any], path: Path
) -> NDArray[Any]:
    if encoding.classes is None:
        return np.asarray(target.values[rows])
    distinct, positions = np.unique(target.values[rows], return_inverse=True)
    values = [target.labels[each] if target.kind == "category" else each for each in distinct]
    numbers = {value: number for number, value in enumerate(encoding.classes)}
    if unseen := sorted(value for value in values if value not in numbers):
        raise InputError(
            f"{path}: '{encoding.target}' is {_spelled(unseen[0])} in a test row and in no "
            "training row. Correct it, or merge or remove so rare a class."
        )
    return np.array([numbers[value] for value in values], np.int64)[positions]


def _spelled(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"
