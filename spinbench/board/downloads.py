"""The board as JSON, CSV, Markdown and LaTeX."""

from collections.abc import Sequence
from dataclasses import astuple

from spinbench.board import titles
from spinbench.board.standings import Table
from spinbench.reporting.formats import TextTable, render_records, render_tables
from spinbench.reporting.lineup import Standing
from spinbench.reporting.rows import with_all_columns
from spinbench.reporting.statistics import spell
from spinbench.reporting.tables import table_of

_PLACE_COLUMNS = ("table", "position", "rank_low", "rank_high")


def downloads(tables: Sequence[Table]) -> dict[str, str]:
    """The text of each file, by its name."""
    rows, places = [], []
    for table in tables:
        definition = titles.definition(table)
        for standing in table.standings:
            entry = standing.entry
            own_sets = next((run.ood_set for run in entry.finished), None), entry.settings.shifts
            for row in entry.rows(standing.label, *own_sets):
                rank = standing.rank if row.seed in table.seeds else None
                place = astuple(rank) if rank else (None, None, None)
                rows.append(row)
                places.append(dict(zip(_PLACE_COLUMNS, (definition, *place), strict=True)))
    records = [row | place for row, place in zip(with_all_columns(rows), places, strict=True)]
    texts = list(map(_as_text, tables))
    return {
        "results.json": render_records(records, "json"),
        "results.csv": render_records(records, "csv"),
        "results.md": render_tables(texts, "markdown"),
        "results.tex": render_tables(texts, "latex"),
    }


def _as_text(table: Table) -> TextTable:
    cells: dict[Standing, dict[str, str]] = {
        standing: {"rank": str(standing.rank or "-")}
        | {name: spell(standing.estimate(name)) for name in ("nll", *table.columns[:2])}
        for standing in table.standings
    }
    details = [*titles.model_options(table), *titles.conditions(table)]
    details += ["provisional"] * table.provisional
    explanation = ["A rank is the position by mean NLL, with its 95 % interval."]
    return table_of(table, f"{titles.title(table)} ({', '.join(details)})", cells, explanation)
