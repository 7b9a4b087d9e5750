"""Lineups as tables of text, which any of the formats can set."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from spinbench.reporting.columns import metric_named, shown_in
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.flags import legend, marked
from spinbench.reporting.formats import TextTable, render_records, render_tables
from spinbench.reporting.lineup import Lineup, Standing, grouped, lineups_of
from spinbench.reporting.paper import paper_table
from spinbench.reporting.rows import Row, check_metrics, with_all_columns
from spinbench.reporting.statistics import spell


def render(rows: Sequence[Row], style: str, metrics: Sequence[str] = ()) -> str:
    """JSON and CSV have a row for each seed. The other styles aggregate `metrics` over seeds."""
    if style in ("json", "csv"):
        return render_records(with_all_columns(rows), style)
    check_metrics(rows, metrics, "--metrics")
    return render_tables([results_table(lineup, metrics) for lineup in lineups_of(rows)], style)


def render_comparisons(comparisons: Sequence[Comparison], style: str) -> str:
    if style in ("json", "csv"):
        return render_records([row for each in comparisons for row in each.flat_rows()], style)
    if style == "latex":
        alike = grouped(comparisons, lambda each: (each.metric, each.against))
        return render_tables(list(map(paper_table, alike)), style)
    return render_tables(list(map(comparison_table, comparisons)), style)


def table_of(
    lineup: Lineup,
    title: str,
    cells: Mapping[Standing, Mapping[str, str]],
    explanation: Iterable[str] = (),
    notes_on: Callable[[Standing], Iterable[str]] = Standing.notes,
) -> TextTable:
    """A line for each entry in `cells`, with its marks, its seeds and its cells by heading."""
    notes = ["Means over n seeds, ± the half-width of the 95 % t interval.", *explanation]
    if lineup.test_ratio:
        notes.append("Intervals and tests are widened, as the seeds' splits overlap.")
    notes += legend({mark for standing in cells for mark in standing.marks})
    said = [(standing.label, note) for standing in cells for note in notes_on(standing)]
    for alike in grouped(said, lambda pair: pair[1]):
        notes.append(f"{', '.join(label for label, _ in alike)}: {alike[0][1]}")
    if any(row.partial for row in lineup.rows):
        title += " (partial data)"
    body = [
        [marked(standing.label, lineup.marks_of(standing)), standing.seed_count, *own.values()]
        for standing, own in cells.items()
    ]
    header = ["entry", "n", *next(iter(cells.values()))]
    return TextTable(marked(title, ["shortened"] * lineup.shortened), header, body, notes)


def results_table(lineup: Lineup, metrics: Sequence[str] = ()) -> TextTable:
    def cell(standing: Standing, metric: str) -> str:
        found = standing.estimate(metric)
        return f"{found.mean:.2f}" if found and metric == "sparsity" else spell(found)

    columns, first = lineup.metrics_among(metrics or shown_in("results")), lineup.rows[0]
    cells = {each: {name: cell(each, name) for name in columns} for each in lineup.standings}
    explanation = []
    if any(name.endswith("_shift") for name in columns):
        sets = (name.partition("nll_shift/")[2] for row in lineup.rows for name in row.metrics)
        shifts = dict.fromkeys(name.partition("@")[0] for name in sets if name)
        explanation.append(f"_shift: the mean over all severities of {', '.join(shifts)}.")
    return table_of(lineup, f"{first.suite}: {first.benchmark}", cells, explanation)


def comparison_table(comparison: Comparison) -> TextTable:
    metric, against, found = comparison.metric, comparison.against, comparison.differences
    cells = {
        standing: {
            metric: spell(standing.estimate(metric)),
            "difference": spell(found.get(standing)),
            "p": f"{found[standing].p:.2g}" if standing in found else "-",
            "verdict": comparison.verdict(standing),
        }
        for standing in comparison.standings
    }
    explanation = [
        f"A difference is the entry less '{against}', paired by seed.",
        "Verdicts are at 5 % after Holm's correction. The intervals and p are uncorrected.",
    ]
    if not all(difference.significant for difference in found.values()):
        explanation.append(
            "An open verdict gives the seeds in all that would show a true difference of this size "
            "4 times in 5. It is a rough guide: choose the number once, before running them."
        )
    if any(standing.published for standing in cells):
        own = ", ".join(f"'{standing.label}'" for standing in cells if not standing.published)
        explanation.append(f"From this run: {own}. The other entries are the board's.")
    title = f"{comparison.lineup.title}: {metric_named(metric).heading}, against {against}"
    return table_of(comparison.lineup, title, cells, explanation, comparison.notes)
