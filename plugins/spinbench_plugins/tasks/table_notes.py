"""What a run says about a table: how it was understood, and what in it may mislead."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench_plugins.readers.columns import Column
from spinbench_plugins.readers.grid import RawTable
from spinbench_plugins.tasks.table_encoding import TableEncoding

_MOST_LISTED = 6
_FEWEST_ROWS_TO_COUNT = 10
_MOST_LABELS_COMPARED = 10_000
_TOTAL = re.compile(r"(.* )?(sub-?)?totals?:?|(sub-?)?total .*", re.I)


def describe_table(table: RawTable, encoding: TableEncoding, rows: int) -> str:
    """One line, such as: 891 rows. Target Survived: 2 classes. Numbers: Age, Fare."""
    task = "regression" if encoding.classes is None else f"{len(encoding.classes)} classes"
    sentences = [f"{rows:,} rows.", f"Target {encoding.target}: {task}."]
    for kind, heading in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        names = [
            f"{column.name} ({len(column.categories)})" if column.categories else column.name
            for column in encoding.columns
            if column.kind == kind
        ]
        if names:
            sentences.append(f"{heading}: {_listed(names)}.")
    if table.skipped_lines:
        lines = _listed([str(line) for line in sorted(table.skipped_lines)])
        word = table.line_word if len(table.skipped_lines) == 1 else f"{table.line_word}s"
        sentences.append(f"Skipped as a title, note or total: {word} {lines}.")
    return " ".join(sentences)


def find_warnings(
    table: RawTable, columns: Mapping[str, Column], encoding: TableEncoding, training: NDArray[Any]
) -> Iterator[str]:
    """`columns` are all that were read, the target among them."""
    if table.header_doubt:
        yield table.header_doubt
    if unlabelled := int(columns[encoding.target].is_blank().sum()):
        yield f"rows left out for having no {encoding.target}: {unlabelled}."
    if encoding.classes is not None:
        yield from _lone_classes(table, columns[encoding.target], encoding.target, training)
    used = {column.name: column for column in encoding.columns}
    if unused := [name for name in columns if name not in used and name != encoding.target]:
        yield f"ignoring text that never repeats: {_listed(unused)}."
    for name, column in columns.items():
        if column.kind == "category":
            yield from _totals(table, name, column)
            if name in used or name == encoding.target:
                yield from _near_duplicates(name, column.labels)
            if name in used:
                yield from _free_text(name, column, used[name].categories, training)
        elif name in used and column.is_blank().all():
            yield f"'{name}' is blank in every row, so it is ignored."
        elif name in used and column.kind == "number" and _counts_rows(column.values):
            yield (
                f"'{name}' seems to number the rows, which gives the target away if they were "
                f'sorted by it. Unless it is a real feature, set drop = ["{name}"].'
            )


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_LISTED + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_LISTED])} and {len(names) - _MOST_LISTED} more"


def _lone_classes(
    table: RawTable, target: Column, name: str, training: NDArray[Any]
) -> Iterator[str]:
    _, first, counts = np.unique(target.values[training], return_index=True, return_counts=True)
    if len(lone := np.sort(training[first[counts == 1]])):
        places = _listed([table.where(row) for row in lone])
        yield f"a class of '{name}' has only one training row. Check for a typing slip: {places}."


def _counts_rows(values: NDArray[Any]) -> bool:
    """Distinct whole numbers that are in order, or that leave few gaps."""
    if len(values) < _FEWEST_ROWS_TO_COUNT or not (values == np.round(values)).all():
        return False
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        return True
    return bool(np.ptp(values) < 2 * len(values) and len(np.unique(values)) == len(values))


def _free_text(
    name: str, column: Column, categories: Sequence[str], training: NDArray[Any]
) -> Iterator[str]:
    known = set(categories)
    filled = column.values[training][~column.is_blank()[training]]
    missed = np.array([label not in known for label in column.labels])[filled]
    if len(missed) and missed.mean() > 0.25:
        yield (
            f"'{name}' looks like free text or identifiers: {missed.mean():.0%} of its cells are "
            f'too rare to get an indicator. Set drop = ["{name}"], or group its values.'
        )


def _near_duplicates(name: str, labels: Sequence[str]) -> Iterator[str]:
    spellings: dict[str, list[str]] = {}
    for label in filter(None, labels[:_MOST_LABELS_COMPARED]):
        spellings.setdefault(_plain_spelling(label), []).append(f"'{label}'")
    groups = [" and ".join(sorted(group)) for group in spellings.values() if len(group) > 1]
    if groups:
        yield (
            f"'{name}' has nearly equal values that count as different: {_listed(sorted(groups))}. "
            "If they mean the same, spell them alike."
        )


def _plain_spelling(label: str) -> str:
    """Without case, accents, quotes, closing punctuation, or what joins its words."""
    letters = unicodedata.normalize("NFKD", label.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"(?<=[^\W\d])[-_ ](?=\w)", "", plain.strip("'\"").rstrip(".,;:! ")) or label


def _totals(table: RawTable, name: str, column: Column) -> Iterator[str]:
    """Totals that do not close the table, and so were not recognised and skipped."""
    for position, label in enumerate(column.labels[:_MOST_LABELS_COMPARED]):
        if len(label) < 30 and _TOTAL.fullmatch(label):
            row = int(np.argmax(column.values == position))
            yield (
                f"{table.where(row)} has '{label}' in '{name}', and is used as data. "
                "If it sums other rows, remove it."
            )
            return
