"""Rows aggregated over seeds into tables of text, one for each benchmark."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from spinbench.errors import InputError, suggest
from spinbench.result_tables.rows import Row
from spinbench.result_tables.statistics import mean_and_margin

_HEADLINE = (
    *("accuracy", "rmse", "pixel_accuracy", "miou"),
    *("nll", "ece", "crps", "coverage95", "auroc_entropy", "r_hat", "ess"),
)
_MARKS = {
    "*": ("data_dependent", "the prior has seen the training data"),
    "~": ("still_improving", "the ELBO was still improving at the end: raise fit.epochs"),
}


@dataclass(frozen=True)
class Summary:
    title: str
    header: list[str]
    body: list[list[str]]
    notes: list[str]


def summarize_rows(rows: Sequence[Row], metrics: Sequence[str] = ()) -> list[Summary]:
    """`metrics` are the columns to show. By default: the headline ones, and the sparsity."""
    numeric = {key for row in rows for key, value in row.items() if isinstance(value, float)}
    for metric in metrics:
        if metric not in numeric:
            raise InputError(
                f"--metrics: the results have no '{metric}'. {suggest(metric, numeric)}"
            )
    benchmarks = _grouped(rows, lambda row: (row["suite"], row["benchmark"]))
    return [_summary(group, metrics or (*_HEADLINE, "sparsity")) for group in benchmarks]


def _summary(rows: Sequence[Row], metrics: Sequence[str]) -> Summary:
    columns = [name for name in metrics if any(row.get(name) is not None for row in rows)]
    body, notes = [], ["Means over n seeds, ± the half-width of the 95 % t interval."]
    notes += [f"{mark} {text}." for mark, (key, text) in _MARKS.items() if _any(rows, key)]
    notes += ["Intervals are widened, as the seeds' splits overlap."] * _any(rows, "test_ratio")
    for seeds in _grouped(rows, lambda row: row["label"]):
        label = seeds[0]["label"]
        done = [row for row in seeds if row["status"] == "ok"]
        marks = "".join(mark for mark, (key, _) in _MARKS.items() if _any(seeds, key))
        count = str(len(done)) if len(done) == len(seeds) else f"{len(done)}/{len(seeds)}"
        body.append([f"{label} {marks}".rstrip(), count, *(_cell(done, name) for name in columns)])
        if (tried := seeds[0].get("candidates", 1)) > 1:
            chosen = "; ".join(dict.fromkeys(row["tuned"] for row in done)) or "none"
            notes.append(f"{label}: the best of {tried} by validation NLL. Chosen: {chosen}.")
        for alike in _grouped(seeds, lambda row: row["status"]):
            if alike[0]["status"] != "ok":
                numbers = ", ".join(str(row["seed"]) for row in alike)
                notes.append(f"{label}, seed {numbers}: {alike[0]['status']}")
    title = f"{rows[0]['suite']}: {rows[0]['benchmark']}"
    title += " (partial data)" * _any(rows, "partial")
    return Summary(title, ["entry", "n", *columns], body, notes)


def _cell(rows: Sequence[Row], column: str) -> str:
    values = [row[column] for row in rows if row.get(column) is not None]
    if not values:
        return "-"
    if column == "sparsity":
        return f"{statistics.fmean(values):.2f}"
    return spell_estimate(*mean_and_margin(values, rows[0].get("test_ratio") or 0))


def spell_estimate(mean: float, margin: float | None) -> str:
    size = max(abs(mean), margin or 0)
    style = ".4f" if size < 10 else ".2f" if size < 1e3 else ".0f" if size < 1e7 else ".3g"
    return f"{mean:{style}}" if margin is None else f"{mean:{style}} ±{margin:{style}}"


def _any(rows: Iterable[Row], key: str) -> bool:
    return any(row.get(key) for row in rows)


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())
