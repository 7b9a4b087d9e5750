"""Rows aggregated over seeds into tables of text, one for each benchmark."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from spinbench.errors import InputError, suggest
from spinbench.results.marks import legend, marked, marks_of
from spinbench.results.rows import Row, spell_candidates
from spinbench.results.statistics import mean_and_margin

_HEADLINE = (
    *("accuracy", "rmse", "pixel_accuracy", "miou", "nll"),
    *("ece", "crps", "coverage95", "auroc_entropy", "r_hat", "ess", "sparsity"),
    *("accuracy_shift", "nll_shift", "ece_shift"),
)


@dataclass(frozen=True)
class Summary:
    """A table of plain text, which any of the formats can set."""

    title: str
    header: list[str]
    body: list[list[str]]
    notes: list[str]


def summarize_rows(rows: Sequence[Row], metrics: Sequence[str] = ()) -> list[Summary]:
    """`metrics` are the columns to show. By default they are the headline ones."""
    check_metrics(rows, metrics, "--metrics")
    benchmarks = grouped(rows, lambda row: (row.suite, row.benchmark))
    return [_summary(group, metrics or _HEADLINE) for group in benchmarks]


def check_metrics(rows: Sequence[Row], metrics: Iterable[str], option: str) -> None:
    """Refuses a metric that no row has. `option` is where the user named it."""
    numeric = {key for row in rows for key, value in row.items() if isinstance(value, float)}
    for metric in metrics:
        if metric not in numeric:
            hint = suggest(metric, numeric)
            raise InputError(f"{option}: the results have no '{metric}'. {hint}")


def spell_estimate(mean: float, margin: float | None) -> str:
    """Such as "0.0720 ±0.0011", with fewer decimals for larger numbers."""
    size = max(abs(mean), margin or 0)
    style = ".4f" if size < 10 else ".2f" if size < 1e3 else ".0f" if size < 1e7 else ".3g"
    return f"{mean:{style}}" if margin is None else f"{mean:{style}} ±{margin:{style}}"


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    """The rows of each key, in the order in which the keys first occur."""
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def _summary(rows: Sequence[Row], metrics: Sequence[str]) -> Summary:
    columns = [name for name in metrics if any(row.get(name) is not None for row in rows)]
    title = f"{rows[0].suite}: {rows[0].benchmark}"
    if any(row.partial for row in rows):
        title += " (partial data)"
    # Said once in the title, if it holds for every row.
    shared = {"shortened"}.intersection(*(row.flags for row in rows))
    notes = ["Means over n seeds, ± the half-width of the 95 % t interval."]
    notes += legend(marks_of(rows))
    if any(row.test_ratio for row in rows):
        notes.append("Intervals are widened, as the seeds' splits overlap.")
    if any(name.endswith("_shift") for name in columns):
        notes.append(f"_shift: the mean over all severities of {', '.join(_shifts(rows))}.")
    body = []
    for seeds in grouped(rows, lambda row: row.label):
        done = [row for row in seeds if row.ok]
        count = str(len(done)) if len(done) == len(seeds) else f"{len(done)}/{len(seeds)}"
        label = marked(seeds[0].label, marks_of(seeds) - shared)
        body.append([label, count, *(_cell(done, name) for name in columns)])
        notes += _entry_notes(seeds)
    return Summary(marked(title, shared), ["entry", "n", *columns], body, notes)


def _shifts(rows: Sequence[Row]) -> list[str]:
    sets = (name.partition("nll_shift/")[2] for row in rows for name in row.metrics)
    return list(dict.fromkeys(name.partition("@")[0] for name in sets if name))


def _entry_notes(seeds: Sequence[Row]) -> list[str]:
    """What tuning chose for one entry, and why any of its seeds have no result."""
    label, tried, notes = seeds[0].label, seeds[0].candidates, []
    if tried > 1:
        chosen = "; ".join(dict.fromkeys(row.tuned for row in seeds if row.tuned)) or "none"
        notes.append(f"{label}: the best of {tried} by validation NLL. Chosen: {chosen}.")
        if nlls := [row.validation_nlls for row in seeds if row.validation_nlls]:
            means = {tuned: _mean([one.get(tuned) for one in nlls]) for tuned in nlls[0]}
            notes.append(f"{label}, mean validation NLL of {spell_candidates(means)}.")
    for alike in grouped((row for row in seeds if not row.ok), lambda row: row.status):
        numbers = ", ".join(str(row.seed) for row in alike)
        notes.append(f"{label}, seed {numbers}: {alike[0].status}")
    return notes


def _mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else statistics.fmean(value or 0.0 for value in values)


def _cell(rows: Sequence[Row], column: str) -> str:
    values = [row[column] for row in rows if row.get(column) is not None]
    if not values:
        return "-"
    if column == "sparsity":
        return f"{statistics.fmean(values):.2f}"
    return spell_estimate(*mean_and_margin(values, rows[0].test_ratio))
