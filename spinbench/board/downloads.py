"""The board as JSON, CSV, Markdown and LaTeX."""

import json
from collections.abc import Iterator, Sequence

from spinbench.board import rules, titles
from spinbench.board.claims import spell, spell_rank
from spinbench.board.columns import columns_of, marks_of, table_marks
from spinbench.board.entry import Entry, Run
from spinbench.board.standings import Standing, Table
from spinbench.results.formats import csv_text, render_summaries
from spinbench.results.marks import legend, marked
from spinbench.results.rows import with_all_columns
from spinbench.results.summary import Summary

_PLACE_COLUMNS = ("table", "position", "rank_low", "rank_high")


def downloads(tables: Sequence[Table]) -> dict[str, str]:
    """The text of each file, by its name."""
    rows = with_all_columns([row for table in tables for row in _rows(table)])
    for row in rows:
        for column in _PLACE_COLUMNS:
            row[column] = row.pop(column)  # after the columns that `spinbench results` has
    summaries = list(map(_summary, tables))
    return {
        "results.json": json.dumps(rows, indent=1),
        "results.csv": csv_text(rows),
        "results.md": render_summaries(summaries, "markdown"),
        "results.tex": render_summaries(summaries, "latex"),
    }


def _result_row(entry: Entry, run: Run) -> dict[str, object]:
    """One seed of an entry, with the columns of `spinbench results`."""
    plugins = entry.plugins
    return {
        "sparsity": None if entry.sparsity == "max" else entry.sparsity,
        **run.metrics,
        **entry.model_dump(include={"suite", "protocol", "label", "partial", "benchmark"}),
        **entry.model_dump(include={"data_dependent", "candidates"}),
        **run.model_dump(include={"seed", "status", "seconds", "still_improving", "tuned"}),
        **{kind: getattr(plugins, kind).name for kind in ("task", "model", "method")},
        "prior": plugins.prior and plugins.prior.name,
        "flags": ", ".join(entry.flags_of_seed(run)),
    }


def _rows(table: Table) -> Iterator[dict[str, object]]:
    definition = titles.definition(table)
    for standing in table.standings:
        for run in standing.entry.runs:
            rank = standing.rank if run.seed in table.seeds else None
            place = (rank.position, rank.low, rank.high) if rank else (None, None, None)
            own = dict(zip(_PLACE_COLUMNS, (definition, *place), strict=True))
            yield {**_result_row(standing.entry, run), "label": standing.name, **own}


def _seed_count(table: Table, standing: Standing) -> str:
    """The seeds that its means are over, out of those that it should have."""
    if standing.unranked:
        return f"{len(standing.entry.finished)}/{len(standing.entry.runs)}"
    return f"{len(table.seeds)}/{len(table.seeds)}"


def _summary(table: Table) -> Summary:
    columns = [rules.RANKED_BY, *columns_of(table)[:2]]
    body = [
        [
            marked(standing.name, marks_of(table, standing)),
            spell_rank(standing.rank),
            _seed_count(table, standing),
            *(spell(standing.metrics.get(name)) for name in columns),
        ]
        for standing in table.standings
    ]
    notes = [
        "Means ± the half-width of the 95 % t interval.",
        "A rank is the position by mean NLL, with its 95 % interval.",
        *legend(table_marks(table)),
    ]
    names_by_remark: dict[str, list[str]] = {}
    for standing in table.standings:
        remarks = list(standing.unusual)
        if standing.entry.candidates > 1:
            remarks.append(f"the best of {standing.entry.candidates} by validation NLL")
        if standing.unranked:
            remarks.append(f"not ranked ({standing.unranked})")
        for remark in remarks:
            names_by_remark.setdefault(remark, []).append(standing.name)
    notes += [f"{', '.join(names)}: {remark}." for remark, names in names_by_remark.items()]
    details = [*titles.model_options(table), *titles.conditions(table), *titles.cautions(table)]
    title = f"{titles.title(table)} ({', '.join(details)})"
    return Summary(title, ["entry", "rank", "seeds", *columns], body, notes)
