"""Comparisons as one table for a paper: entries as rows, and benchmarks as columns."""

import math
import re
from collections.abc import Iterator, Sequence

from spinbench.reporting.columns import metric_named
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.flags import MARKS, Mark
from spinbench.reporting.formats import TextTable
from spinbench.reporting.latex import Cell
from spinbench.reporting.names import label_in_words, short_titles
from spinbench.reporting.statistics import spell

_MARKS = {
    **MARKS,
    "incomplete": Mark("m", "some seeds are missing or failed"),
    "partial": Mark("d", "only part of the data was used"),
}


def paper_table(columns: Sequence[Comparison]) -> TextTable:
    """The comparisons must have one metric and one reference."""
    metric, against = columns[0].metric, columns[0].against
    firsts = {s.label: s.rows[0] for column in columns for s in column.standings}
    titles = {label: label_in_words(label, row.prior) for label, row in firsts.items()}
    if len(set(titles.values())) < len(titles):
        titles = {label: label for label in titles}
    titles |= {
        k: f"{titles[k]}, best of {r.candidates}" for k, r in firsts.items() if r.candidates > 1
    }
    cells = list(map(_cells, columns))
    body = [
        [titles.get(label, label), *(own.get(label, "\N{EN DASH}") for own in cells)]
        for label in dict.fromkeys([against, *titles])
    ]
    header = ["", *short_titles([column.lineup.title for column in columns])]
    notes = list(_explanation(columns, titles.get(against, against)))
    notes += [
        f"({letter}) {meaning}."
        for letter, meaning in _MARKS.values()
        if any(letter in cell.signs for own in cells for cell in own.values())
    ]
    return TextTable(
        metric_named(metric).heading, header, body, notes, f"{metric} against {against}"
    )


def _explanation(columns: Sequence[Comparison], reference: str) -> Iterator[str]:
    counts = {len(s.scores(c.metric)) for c in columns for s in c.standings} - {0} or {0}
    seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    if max(counts) < 2:
        yield "From one seed, so with no intervals and no tests."
    else:
        yield f"Means over {seeds} seeds, ± the half-width of the 95% t interval."
    if any(column.is_best(column.standings[0]) for column in columns):
        yield "The best mean of each column is in bold."
    if any(column.differences for column in columns):
        yield (
            f"↓ and ↑ mark a value significantly lower or higher than that of {reference} "
            "(paired t tests at 5%, with Holm's correction within the column)."
        )
    if any(column.lineup.test_ratio for column in columns):
        yield "Where splits overlap, both have Nadeau and Bengio's correction."


def _cells(column: Comparison) -> dict[str, Cell]:
    """By label. They have two digits of the narrowest interval, and at most four decimals."""
    estimates = {s: found for s in column.standings if (found := s.estimate(column.metric))}
    margins = [found.margin for found in estimates.values() if found.margin]
    decimals = min(max(1 - math.floor(math.log10(min(margins))), 0), 4) if margins else 4
    cells = {}
    for standing, found in estimates.items():
        applying = {
            "incomplete": column.is_incomplete(standing),
            "partial": standing.rows[0].partial,
        }
        marks = [*standing.marks, *(mark for mark in applying if applying[mark])]
        signs = "".join(_MARKS[mark].letter for mark in marks)
        if (difference := column.differences.get(standing)) and difference.significant:
            signs = ("↓" if difference.mean < 0 else "↑") + signs
        text = "±".join(f"{number:.{decimals}f}" for number in found if number is not None)
        if max(abs(found.mean), found.margin or 0) >= 1e4:
            text = spell(found)
        text = re.sub("^-", "\N{MINUS SIGN}", text)
        cells[standing.label] = Cell(text, column.is_best(standing), signs)
    return cells
