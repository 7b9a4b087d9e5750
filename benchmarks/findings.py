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
from spinbench.leaderboard.titles import data_title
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


def _with_flags(text: str, entry: Entry) -> str:
    """The page's text says which suites are shortened."""
    flags = [flag for flag in entry.flags if flag != "shortened"]
    return f"{text} ({', '.join(flags)})" if flags else text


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
    columns = {"Entry": [_with_flags(f"`{entry.label}`", entry) for entry in entries]}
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
    """A comparison for each value of `per`. An entry that has no such value stands in every one."""
    placed = [_place(entry, per) for entry in entries]
    body = []
    for value in sorted({value for value, _ in placed} - {None}):
        own = [entry for its_value, entry in placed if its_value in (value, None)]
        header, *rows = comparison(own, **arguments)
        body += [["" if number else str(value), *row] for number, row in enumerate(rows)]
    return [[per, *header], *body]


def _place(entry: Entry, per: str) -> tuple[object, Entry]:
    """The entry's value of `per`, and the entry without that value in its label.

    `per` is a task option, a `[fit]` key, `train_share`, or `Prior` for the label's last part.
    """
    if per == "Prior":
        label, _, value = entry.label.partition(": ")
        return value or None, _labelled(entry, label)
    if per == "train_share":
        return entry.settings.train_share, entry
    value = entry.plugins.task.options.get(per, entry.fit_value(per))
    value = value["name"] if isinstance(value, dict) else value
    return value, _labelled(entry, entry.label.replace(f" {per}={value}", ""))


def _labelled(entry: Entry, label: str) -> Entry:
    return entry.model_copy(update={"label": label})


def across(entries: Sequence[Entry], reference: str) -> Rows:
    """Each entry's NLL less the reference's, with a column for each benchmark and method."""
    columns: dict[str, dict[str, str]] = {}
    for benchmark, method in sorted({(e.benchmark, e.plugins.method.name) for e in entries}):
        own = [e for e in entries if e.benchmark == benchmark]
        fitted = [e for e in own if e.plugins.prior and e.plugins.method.name == method]
        if not fitted:
            continue
        own = [_labelled(e, e.label.removeprefix(f"{method}: ")) for e in fitted] + [
            e for e in own if not e.plugins.prior
        ]
        columns[f"{data_title(own[0], with_share=False)}, `{method}`"] = {
            entry.label: _with_flags(difference or f"NLL {estimate(entry, 'nll')}", entry)
            for entry, difference in zip(own, differences(own, reference), strict=True)
        }
    labels = {label for column in columns.values() for label in column}
    baselines = {entry.label for entry in entries if not entry.plugins.prior}
    order = sorted(labels, key=lambda one: (one != reference, one in baselines, one.casefold()))
    body = [[f"`{one}`", *(column.get(one, "") for column in columns.values())] for one in order]
    return [["Entry", *columns], *body]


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
        if share := arguments.pop("train_share", None):
            chosen = [entry for entry in chosen if entry.settings.train_share == share]
        layouts = {"options": by_task, "per": stacked, "reference": across}
        layout = next((layouts[key] for key in layouts if key in arguments), comparison)
        # Rows that are not shown still count in the correction for many comparisons.
        shown = arguments.pop("shown", "")
        header, *body = layout(chosen, **arguments)
        body = [row for row in body if re.search(shown, row[0])]
        rule = ["---", *["--:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *body))
        return f"{found[1]}\n{''.join(lines)}\n{found[3]}"

    return _TABLE.sub(table, page)


if __name__ == "__main__":
    board = list(read_board(ROOT / "leaderboard").values())
    PAGE.write_text(filled(PAGE.read_text("utf-8"), board), encoding="utf-8")
