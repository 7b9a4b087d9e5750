"""What a table's training rows decide about the network's inputs, and applying it to any rows."""

import difflib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError
from spinbench_plugins.table.columns import MOST_CATEGORIES, Column, ColumnKind, ColumnReader
from spinbench_plugins.table.grid import RawTable


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes features: itself, or an indicator for each of `categories`."""

    name: str
    kind: ColumnKind
    categories: tuple[str, ...] = ()
    notation: str | None = None
    """The decimal mark or the date format, for a later table that leaves it ambiguous."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.kind == "category":
            return tuple(f"{self.name}={category}" for category in self.categories)
        return (self.name,)


@dataclass(frozen=True)
class TableEncoding:
    """Everything learned from the training rows. It is plain data, and holds none of the rows."""

    columns: tuple[ColumnEncoding, ...]
    target: str
    classes: tuple[str, ...] | tuple[float, ...] | None
    """The target's values in the order of the class numbers. None for regression."""
    separator: str = ""
    decimal_mark: str | None = None
    """For the columns whose training values showed none."""
    carried: tuple[str, ...] = ()
    """The columns that give no feature. They may say which row is which."""
    summary_labels: tuple[str, ...] = ()
    """Words such as Average that the table has as data."""

    @property
    def data_labels(self) -> set[str]:
        """The texts that make a row of another table data, and not a footnote or a total."""
        categories = (label for column in self.columns for label in column.categories)
        return {label.casefold() for label in (*categories, *self.summary_labels)}

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.feature_names)


def learn_columns(
    columns: Mapping[str, Column], training: NDArray[Any]
) -> tuple[ColumnEncoding, ...]:
    """Text in which no value occurs in two training rows gives no feature, and is left out."""
    learned = (
        ColumnEncoding(name, column.kind, _common_categories(column, training), column.notation)
        for name, column in columns.items()
    )
    return tuple(column for column in learned if column.feature_names)


def encode(
    encoding: TableEncoding, columns: Mapping[str, Column], rows: NDArray[Any]
) -> NDArray[np.float64]:
    """The inputs of these rows. Blanks stay NaN, and an unseen category sets no indicator."""
    inputs = np.zeros((len(rows), len(encoding.feature_names)))
    start = 0
    for learned in encoding.columns:
        column = columns[learned.name]
        if learned.kind == "category":
            places = {category: index for index, category in enumerate(learned.categories)}
            place = np.array([places.get(label, -1) for label in column.labels])[
                column.values[rows]
            ]
            known = np.flatnonzero(place >= 0)
            inputs[known, start + place[known]] = 1
        else:
            inputs[:, start] = column.values[rows]
        start += len(learned.feature_names)
    return inputs


def read_as_trained(encoding: TableEncoding, reader: ColumnReader) -> dict[str, Column]:
    """The features' columns in another table, which may have more columns, in any order."""
    columns = {}
    for learned in encoding.columns:
        name = column_called(learned.name, reader.table)
        if learned.kind == "category":
            columns[learned.name] = _as_in_training(reader.categories(name), learned.categories)
        elif learned.kind == "date":
            columns[learned.name] = reader.dates(name, learned.notation)
        else:
            columns[learned.name] = reader.numbers(name, learned.notation or encoding.decimal_mark)
    return columns


def carried_columns(
    encoding: TableEncoding, table: RawTable, rows: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """The cells as they were written. Whole numbers become numbers, if that loses nothing."""
    wanted = {name.casefold() for name in encoding.carried}
    found = {}
    for name, column in table.columns.items():
        if name.casefold() in wanted:
            texts = ["" if cell is None else str(cell) for cell in column.take(rows).to_pylist()]
            are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
            found[name] = np.array([*map(int, texts)] if are_whole else texts, object)
    return found


def unknown_values(
    encoding: TableEncoding, reader: ColumnReader, inputs: NDArray[np.float64]
) -> list[str]:
    """A sentence for each column of another table that tells the network less than it seems to."""
    notes, start, says_something = [], 0, np.zeros(len(inputs), bool)
    for learned in encoding.columns:
        features = inputs[:, start : start + len(learned.feature_names)]
        start += len(learned.feature_names)
        is_category = learned.kind == "category"
        is_known = features.any(1) if is_category else ~np.isnan(features[:, 0])
        says_something |= is_known
        if not (is_category or is_known.any()):
            notes.append(f"'{learned.name}' is blank throughout, and counts as its mean.")
        elif is_category and len(unknown := np.flatnonzero(~is_known)):
            column = reader.categories(column_called(learned.name, reader.table))
            notes.append(
                f"'{learned.name}' has a category that was rare or absent in training, such as "
                f"'{column.labels[column.values[unknown[0]]]}', in {len(unknown)} of {len(inputs)} "
                "rows. Such a value counts as none of the known ones."
            )
    if len(empty := np.flatnonzero(~says_something)):
        where = reader.table.where(empty[0])
        notes.append(f"No value is known in {len(empty)} of the rows, such as {where}.")
    return notes


def column_called(name: str, table: RawTable) -> str:
    """The table's own spelling of a column's name, which may differ in case."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if column.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    if table.header_doubt:
        hint = table.header_doubt
    elif nearest := difflib.get_close_matches(name, table.columns, n=1):
        hint = f"Did you mean '{nearest[0]}'?"
    else:
        hint = f"Its columns are: {', '.join(table.columns)[:500]}."
    if len(table.columns) == 1:
        hint += " If it has more than one, set `separator`."
    raise InputError(f"{table.path}: has no column '{name}'. {hint}")


def _as_in_training(column: Column, known: tuple[str, ...]) -> Column:
    """An unknown category is a known one if that alone matches but for how it is written."""

    def folded(text: str) -> str | Decimal:
        # Spreadsheets drop leading zeros, and pandas adds ".0".
        if re.fullmatch(r"-?[0-9]+(\.[0-9]+|,[0-9]{1,2})?", text):
            return Decimal(text.replace(",", "."))
        return unicodedata.normalize("NFKC", text).casefold()

    alike: dict[str | Decimal, list[str]] = {}
    for category in known:
        alike.setdefault(folded(category), []).append(category)
    matches = [(label, alike.get(folded(label), [])) for label in column.labels]
    labels = tuple(found[0] if len(found) == 1 else label for label, found in matches)
    return replace(column, labels=labels)


def _common_categories(column: Column, training: NDArray[Any]) -> tuple[str, ...]:
    """The commonest that occur twice. Of equally common ones, those that come first."""
    if column.kind != "category":
        return ()
    found, first, counts = np.unique(column.values[training], return_index=True, return_counts=True)
    commonest = np.lexsort((first, -counts))[:MOST_CATEGORIES]
    return tuple(sorted(column.labels[found[index]] for index in commonest if counts[index] > 1))
