"""What a run says about a table: how it was understood, and what in it may mislead."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench_plugins.table.columns import Column
from spinbench_plugins.table.encoding import TableEncoding
from spinbench_plugins.table.grid import RawTable

_MOST_LISTED = 6
_MOST_LABELS_COMPARED = 10_000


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
    unused = [name for name in columns if name not in used and name != encoding.target]
    if texts := [name for name in unused if columns[name].kind == "category"]:
        yield f"ignoring text that never repeats: {_listed(texts)}."
    for name in unused:
        if name not in texts:
            yield f"ignoring '{name}', which numbers the rows. To use it, set keep = [\"{name}\"]."
    for name in used:
        column = columns[name]
        if column.kind == "category":
            if alike := near_duplicates(column.labels):
                yield (
                    f"'{name}' has nearly equal values that count as different: {alike}. "
                    "If they mean the same, spell them alike."
                )
            yield from _free_text(name, column, used[name].categories, training)
        elif column.is_blank().all():
            yield f"'{name}' is blank in every row, so it is ignored."


def near_duplicates(labels: Sequence[str]) -> str:
    """A list of the labels that differ only in spelling, or the empty text."""
    spellings: dict[str, list[str]] = {}
    for label in filter(None, labels[:_MOST_LABELS_COMPARED]):
        spellings.setdefault(_plain_spelling(label), []).append(f"'{label}'")
    return _listed(sorted(" and ".join(sorted(g)) for g in spellings.values() if len(g) > 1))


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


def _plain_spelling(label: str) -> str:
    """Without case, accents, quotes, closing punctuation, or what joins its words."""
    letters = unicodedata.normalize("NFKD", label.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"(?<=[^\W\d])[-_ ](?=\w)", "", plain.strip("'\"").rstrip(".,;:! ")) or label
