"""Writes the tables of docs/results.md from the entries in leaderboard/.

A table stands between a comment that holds its arguments, in TOML, and an `end` comment.
"""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spinbench.leaderboard import rules
from spinbench.leaderboard.board import read_board
from spinbench.leaderboard.claims import spell
from spinbench.leaderboard.entry import Entry
from spinbench.leaderboard.published import reported_figure
from spinbench.leaderboard.significance import differences_from
from spinbench.leaderboard.standings import scores_of
from spinbench.result_tables.statistics import mean_and_margin
from spinbench.result_tables.summary import spell_estimate

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
_TABLE = re.compile(r"(<!-- table (\{[^\n]*\}) -->\n).*?(<!-- end -->)", re.S)
_TITLES = {
    **rules.COLUMNS,
    "nll": "NLL",
    "nll_scaled": "NLL, scaled",
    "coverage95": "95 % coverage",
    "kl": "KL",
    "elbo": "ELBO",
    "active_share": "Active",
    "r_hat": "R-hat",
}

Rows = list[list[str]]


def estimate(entry: Entry, metric: str) -> str:
    values = [run.metrics[metric] for run in entry.finished if metric in run.metrics]
    if not values:
        return ""
    text = spell_estimate(*mean_and_margin(values, entry.test_ratio))
    return text if len(values) == len(entry.runs) else f"{text} ({len(values)}/{len(entry.runs)})"


def name(entry: Entry) -> str:
    """Its label, with its flags. The page's text says which suites are shortened."""
    flags = [flag for flag in entry.flags if flag != "shortened"]
    return f"`{entry.label}` ({', '.join(flags)})" if flags else f"`{entry.label}`"


def differences(entries: Sequence[Entry], label: str) -> list[str]:
    """Each entry's NLL less that of the entry with this label, paired by seed."""
    reference = [entry.label for entry in entries].index(label)
    scores = np.array([scores_of(entry, entries[reference].seeds) for entry in entries])
    return [
        ("**{}**" if found.significant else "{}").format(spell(found, signed=True)) if found else ""
        for found in differences_from(scores, reference, entries[reference].test_ratio)
    ]


def comparison(
    entries: Sequence[Entry],
    metrics: Sequence[str],
    against: Sequence[str] = (),
    published: Sequence[str] = (),
) -> Rows:
    """The entries of one benchmark, from the lowest NLL."""
    entries = sorted(
        entries, key=lambda e: (np.mean([r.metrics["nll"] for r in e.finished] or np.inf), e.label)
    )
    columns = {"Entry": list(map(name, entries))}
    for metric in metrics:
        columns[_TITLES[metric]] = [estimate(entry, metric) for entry in entries]
    for metric in published:
        columns[f"{_TITLES[metric]}, reported"] = [
            reported_figure(entry, metric) or "" for entry in entries
        ]
    for label in against:
        columns[f"NLL less `{label}`"] = differences(entries, label)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def stacked(entries: Sequence[Entry], per: str, **arguments: Sequence[str]) -> Rows:
    """A comparison for each value of `per`, which is a task option or a `[fit]` key.

    An entry that has no such setting stands in every comparison.
    """
    values = [entry.plugins.task.options.get(per, entry.fit_value(per)) for entry in entries]
    values = [value["name"] if isinstance(value, dict) else value for value in values]
    body = []
    for value in sorted(set(values) - {None}):
        own = [
            entry.model_copy(update={"label": entry.label.replace(f" {per}={value}", "")})
            for entry, its_value in zip(entries, values, strict=True)
            if its_value in (value, None)
        ]
        header, *rows = comparison(own, **arguments)
        body += [["" if number else str(value), *row] for number, row in enumerate(rows)]
    return [[per, *header], *body]


def by_task(entries: Sequence[Entry], options: Sequence[str], metric: str) -> Rows:
    """One metric: a row for each setting of the task's options, and a column for each label."""
    cells = {
        (tuple(entry.plugins.task.options[key] for key in options), entry.label): cell
        for entry in entries
        if (cell := estimate(entry, metric))
    }
    tasks, labels = (sorted(set(part)) for part in zip(*cells, strict=True))
    body = [[*map(str, t), *(cells.get((t, label), "not run") for label in labels)] for t in tasks]
    return [[*options, *(f"`{label}`" for label in labels)], *body]


def filled(page: str, entries: Sequence[Entry]) -> str:
    """The page, with each of its tables written anew."""

    def table(found: re.Match[str]) -> str:
        arguments = tomllib.loads(f"table = {found[2]}")["table"]
        suites, labels = arguments.pop("suites"), arguments.pop("labels", "")
        chosen = [e for e in entries if e.suite in suites and re.search(labels, e.label)]
        layout = (
            by_task if "options" in arguments else stacked if "per" in arguments else comparison
        )
        header, *body = layout(chosen, **arguments)
        rule = ["---", *["--:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *body))
        return f"{found[1]}\n{''.join(lines)}\n{found[3]}"

    return _TABLE.sub(table, page)


if __name__ == "__main__":
    board = list(read_board(ROOT / "leaderboard").values())
    PAGE.write_text(filled(PAGE.read_text("utf-8"), board), encoding="utf-8")
