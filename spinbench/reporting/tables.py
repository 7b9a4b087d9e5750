"""Lineups as tables of text, which any of the formats can set."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from spinbench.reporting.columns import metric_named, shown_in
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.flags import MARKS, Mark, legend, marked
from spinbench.reporting.formats import TextTable, render_records, render_tables
from spinbench.reporting.latex import Cell
from spinbench.reporting.lineup import Lineup, Standing, grouped, lineups_of
from spinbench.reporting.names import label_in_words, short_titles
from spinbench.reporting.rows import Row, check_metrics, with_all_columns
from spinbench.reporting.statistics import spell

_MARKS = {
    **MARKS,
    "incomplete": Mark("m", "some seeds are missing or failed"),
    "partial": Mark("d", "only part of the data was used"),
}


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
