"""What a table shows beside its ranks, on the site and in the downloads alike."""

from spinbench.board import rules
from spinbench.board.published import reported_figure
from spinbench.board.standings import Standing, Table
from spinbench.results.marks import MEANINGS


def columns_of(table: Table) -> list[str]:
    """The metrics that a table shows beside the NLL."""
    return [name for name in rules.COLUMNS if any(name in s.metrics for s in table.standings)]


def reported_columns(table: Table) -> list[str]:
    """Those of the NLL and the first other metric for which the paper gives any entry's figure."""
    names = [rules.RANKED_BY, *columns_of(table)[:1]]
    return [n for n in names if any(reported_figure(s.entry, n) for s in table.standings)]


def marks_of(table: Table, standing: Standing) -> list[str]:
    """The marks of a row, without one that the whole table carries."""
    entry = standing.entry
    applying = {
        "data-dependent": entry.data_dependent,
        "still improving": any(run.still_improving for run in entry.finished),
        **{flag: not (flag == "shortened" and table.shortened) for flag in entry.flags},
    }
    return [mark for mark, applies in applying.items() if applies]


def table_marks(table: Table) -> list[str]:
    used = {mark for standing in table.standings for mark in marks_of(table, standing)}
    return [mark for mark in MEANINGS if mark in used]
