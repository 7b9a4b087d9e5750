"""The board as JSON, CSV, Markdown and LaTeX."""

from collections.abc import Iterable, Iterator, Sequence

from spinbench.leaderboard import rules
from spinbench.leaderboard.claims import full_title, spell
from spinbench.leaderboard.entry import Entry
from spinbench.leaderboard.standings import Table
from spinbench.result_tables.formats import render, render_summaries
from spinbench.result_tables.summary import Summary

_ROWS_ON_A_PAGE = 35


def downloads(entries: Iterable[Entry], tables: Sequence[Table]) -> dict[str, str]:
    rows = [row for entry in entries for row in _rows(entry)]
    summaries = [part for table in tables for part in _summaries(table)]
    return {
        "results.json": render(rows, "json"),
        "results.csv": render(rows, "csv"),
        "results.md": render_summaries(summaries, "markdown"),
        "results.tex": render_summaries(summaries, "latex"),
    }


def columns_of(table: Table) -> list[str]:
    return [name for name in rules.COLUMNS if any(name in s.metrics for s in table.standings)]


def _rows(entry: Entry) -> Iterator[dict[str, object]]:
    """As `spinbench results` gives them."""
    plugins = entry.plugins
    for run in entry.runs:
        yield {
            "sparsity": None if entry.sparsity == "max" else entry.sparsity,
            **run.metrics,
            **entry.model_dump(include={"suite", "protocol", "label", "partial", "benchmark"}),
            **entry.model_dump(include={"data_dependent", "candidates"}),
            **run.model_dump(include={"seed", "status", "seconds", "still_improving", "tuned"}),
            **{kind: getattr(plugins, kind).name for kind in ("task", "model", "method")},
            "prior": plugins.prior and plugins.prior.name,
        }


def _summaries(table: Table) -> Iterator[Summary]:
    columns = [rules.RANKED_BY, *columns_of(table)[:2]]
    body = [
        [
            standing.entry.label + " *" * bool(standing.entry.data_dependent),
            str(standing.rank or "-"),
            f"{len(standing.entry.finished)}/{len(standing.entry.runs)}",
            *(spell(standing.metrics.get(name)) for name in columns),
            "-" if standing.seconds is None else f"{standing.seconds:.0f}",
        ]
        for standing in table.standings
    ]
    header = ["entry", "rank", "seeds", *columns, "seconds"]
    notes = ["Means ± the half-width of the 95 % t interval.", "* the prior has seen the data."]
    for start in range(0, len(body), _ROWS_ON_A_PAGE):
        title = full_title(table) + " (continued)" * bool(start)
        yield Summary(title, header, body[start : start + _ROWS_ON_A_PAGE], notes)
