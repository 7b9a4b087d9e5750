"""The `table` task: a user's own CSV, Excel or Parquet file."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, TypeAdapter

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.table.columns import Column, ColumnReader, spelled
from spinbench_plugins.table.encoding import (
    TableEncoding,
    carried_columns,
    column_called,
    encode,
    learn_columns,
    read_as_trained,
    unknown_values,
)
from spinbench_plugins.table.files import read_table
from spinbench_plugins.table.grid import Layout, RawTable, summary_labels
from spinbench_plugins.table.leaks import numbering_columns, repeated_rows
from spinbench_plugins.table.missing import Marks, refuse_codes, without_codes, without_marks
from spinbench_plugins.table.notes import describe_table, find_warnings, near_duplicates
from spinbench_plugins.table.totals import certain_totals, doubtful_totals, ends_in_a_total
from spinbench_plugins.tasks.splitting import TestShare, is_version_1, rows_of

_MOST_NUMBERED_CLASSES = 20
_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class ParsedTable:
    """A file as the task understood it, from which both splits are cut."""

    table: RawTable
    columns: dict[str, Column]
    groups: NDArray[Any] | None
    encoding: TableEncoding
    notes: tuple[str, ...]


# The table last parsed, by the task's options and version, the path and the file's digest.
_last_parsed: dict[tuple[str, bool, Path, str], ParsedTable] = {}


def _is_unset(value: object) -> bool:
    return value is None


class Table(Task):
    """Your own CSV, Excel or Parquet table. Text becomes indicators, and cells may be blank."""

    version = "2"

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
    header_line: PositiveInt | None = Field(default=None, exclude_if=_is_unset)
    missing: list[str | float] | dict[str, list[str | float]] | None = Field(
        default=None, exclude_if=_is_unset
    )
    keep: list[str] = Field(default=[], exclude_if=lambda names: not names)
    totals: Literal["skip", "keep"] | None = Field(default=None, exclude_if=_is_unset)

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Nobody has tuned a rate for this table, and Adam forgives more than SGD at 0.1.
        dense = {"optimizer": "adam", "lr": 0.003, "final_lr": 0.0}
        fit = {"lr": 0.01} if protocol == "paper" else {}
        noise = {"noise": "validation"}
        return {"dense": dense | noise, "fit": fit | noise}

    def load(self, split: str, source: DataSource) -> Split:
        path = source.find(self.path)
        parsed = self._parsed(path, is_version_1(source))
        encoding, target = parsed.encoding, parsed.columns[parsed.encoding.target]
        rows, is_training = self._labelled_rows(split, target, parsed.groups), split == "train"
        return Split(
            self._inputs(encoding, parsed.columns, rows),
            _targets(encoding, target, rows, path),
            classes=None if encoding.classes is None else len(encoding.classes),
            feature_names=encoding.feature_names,
            class_names=tuple(map(spelled, encoding.classes or ())),
            notes=parsed.notes if is_training else (),
            groups=None if parsed.groups is None else parsed.groups[rows],
            identity={} if is_training else carried_columns(encoding, parsed.table, rows),
            reading=asdict(encoding),
        )

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.float64], Mapping[str, Sequence[Any]]]:
        reading = source.reading or self.load("train", source).reading
        encoding = TypeAdapter(TableEncoding).validate_python(reading)
        table = self._read_new(path, encoding)
        marks = {column_called(c.name, table): self._marks(c.name) for c in encoding.columns}
        table, rows = without_marks(table, marks), np.arange(len(table.lines))
        reader = ColumnReader(table, self.decimal, self.day_first, encoding.separator)
        columns = {
            name: without_codes(column, self._marks(name))
            for name, column in read_as_trained(encoding, reader).items()
        }
        inputs = encode(encoding, columns, rows)
        notes = unknown_values(encoding, reader, inputs)
        if table.skipped_lines:
            lines = ", ".join(map(str, table.skipped_lines[:10]))
            notes.append(f"Skipped as titles, footnotes or totals: {table.line_word} {lines}.")
        for note in notes:
            _log.warning("%s: %s", path, note)
        return inputs, self._identity(encoding, table)

    def _inputs(
        self, encoding: TableEncoding, columns: Mapping[str, Column], rows: NDArray[Any]
    ) -> NDArray[Any]:
        return encode(encoding, columns, rows)

    def _identity(self, encoding: TableEncoding, table: RawTable) -> dict[str, Sequence[Any]]:
        carried = {
            "input_line" if name == "line" else name: cells.tolist()
            for name, cells in carried_columns(encoding, table, np.arange(len(table.lines))).items()
        }
        return {"line": table.lines.tolist(), **carried}

    def _read_new(self, path: Path, encoding: TableEncoding) -> RawTable:
        """By the first layout that gives every feature. If none does, the plainest one's error."""
        errors = []
        for layout in self._layouts(encoding):
            try:
                table = read_table(path, layout)
                for name in layout.columns:
                    column_called(name, table)
            except InputError as error:
                errors.append((layout.separator is not None, error))
            else:
                return table
        raise min(errors, key=lambda each: each[0])[1]

    def _layouts(self, encoding: TableEncoding) -> Iterator[Layout]:
        """The training table's own comes first."""
        headers = [self.header]
        if isinstance(self.header, list):
            headers.append([name for name in self.header if name != self.target])
        for header in headers:
            for separator in dict.fromkeys((encoding.separator or None, None)):
                for sheet in dict.fromkeys((None, self.sheet)):
                    line = None if header is True else self.header_line
                    names = [column.name for column in encoding.columns]
                    yield Layout(header, line, separator, sheet, names, encoding.data_labels)

    def _parsed(self, path: Path, as_version_1: bool) -> ParsedTable:
        if not path.is_file():
            return self._parse(path, as_version_1)
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        if (key := (self.model_dump_json(), as_version_1, path, content)) not in _last_parsed:
            _last_parsed.clear()
            _last_parsed[key] = self._parse(path, as_version_1)
        return _last_parsed[key]

    def _parse(self, path: Path, as_version_1: bool) -> ParsedTable:
        layout = Layout(self.header, self.header_line, self.separator, self.sheet, [self.target])
        table = read_table(path, replace(layout, skips_summary=self.totals != "keep"))
        target = column_called(self.target, table)
        table, columns = self._without_totals(table, target, as_version_1)
        features = {name: column for name, column in columns.items() if name != target}
        groups = None
        if not as_version_1:
            features = self._vetted(features, columns, table, target)
            groups = repeated_rows(features.values())

        training = self._labelled_rows("train", columns[target], groups)
        classes = self._classes(columns[target], training, table)
        learned = learn_columns(features, training)
        used = {target, *(column.name for column in learned)}
        if not learned:
            table.fail(f"has no usable column beside '{target}'. Add some, or name one in `keep`.")
        marks = {c.notation for c in columns.values() if c.kind == "number" and c.notation}
        encoding = TableEncoding(
            learned,
            target,
            classes,
            table.separator,
            decimal_mark=marks.pop() if len(marks) == 1 else self.decimal,
            carried=tuple(name for name in table.columns if name not in used),
            summary_labels=summary_labels(table),
        )

        description = describe_table(table, encoding, int((~columns[target].is_blank()).sum()))
        if groups is not None:
            repeats = len(groups) - groups.max() - 1
            description += f" Repeated rows, each kept on the side of its first: {repeats:,}."
        if classes and columns[target].kind == "number" and not self.kind:
            description += f' If {target} is a quantity, set kind = "regression".'
        notes = (description, *find_warnings(table, columns, encoding, training))
        return ParsedTable(table, columns, groups, encoding, tuple(f"{path}: {n}" for n in notes))

    def _without_totals(
        self, table: RawTable, target: str, as_version_1: bool
    ) -> tuple[RawTable, dict[str, Column]]:
        columns = self._read_columns(table, target, as_version_1)
        while self.totals != "keep":
            rows: Any = [-1] if ends_in_a_total(columns) else []
            if not (rows or as_version_1):
                rows = certain_totals(columns)
            if not (len(rows) or as_version_1):
                rows, reason = next(doubtful_totals(columns), ([], ""))
                if reason and not self.totals:
                    table.fail(
                        f"{table.where(rows[0])} {reason}, and may be a total. To leave such rows "
                        'out, set totals = "skip". If every row is data, set totals = "keep".'
                    )
            if len(rows):
                table = table.without(rows)
                columns = self._read_columns(table, target, as_version_1)
            if as_version_1 or not len(rows):
                break
        return table, columns

    def _read_columns(self, table: RawTable, target: str, as_version_1: bool) -> dict[str, Column]:
        dropped = {column_called(name, table) for name in self.drop} - {target}
        as_text = {column_called(name, table) for name in self.text}
        marks = {name: self._marks(name) for name in table.columns if name not in dropped}
        reader = ColumnReader(
            without_marks(table, marks), self.decimal, self.day_first, is_version_1=as_version_1
        )
        return {
            name: reader.categories(name)
            if name in as_text
            else without_codes(reader.read(name, name != target), marks[name])
            for name in marks
        }

    def _marks(self, column: str) -> Marks:
        if not isinstance(self.missing, dict):
            return self.missing or ()
        return {name.casefold(): m for name, m in self.missing.items()}.get(column.casefold(), ())

    def _vetted(
        self, features: dict[str, Column], columns: dict[str, Column], table: RawTable, target: str
    ) -> dict[str, Column]:
        """The features that are safe to learn from. What may be misread is an error."""
        kept = {column_called(name, table) for name in self.keep}
        settled = self.missing if isinstance(self.missing, dict) else ()
        vouched = kept | {column_called(name, table) for name in settled}
        if self.missing != []:
            refuse_codes(columns, {n: self._marks(n) for n in columns if n not in vouched}, table)
        is_vouched = target in {column_called(name, table) for name in self.text}
        if not is_vouched and (alike := near_duplicates(columns[target].labels)):
            table.fail(
                f"'{target}' has nearly equal values: {alike}. If they mean the same, spell them "
                f'alike. If they are different classes, set text = ["{target}"].'
            )
        numbering = numbering_columns({n: c for n, c in features.items() if n not in kept}, table)
        return {name: column for name, column in features.items() if name not in numbering}

    def _labelled_rows(
        self, split: str, target: Column, groups: NDArray[Any] | None
    ) -> NDArray[Any]:
        rows = rows_of(split, len(target.values), self.test_share, groups)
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
            f"{path}: '{encoding.target}' is {spelled(unseen[0])} in a test row and in no "
            "training row. Correct it, or merge or remove so rare a class."
        )
    return np.array([numbers[value] for value in values], np.int64)[positions]
