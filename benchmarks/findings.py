"""Writes the tables of docs/results.md from the entries in leaderboard/.

A table stands between a comment that holds its arguments, in TOML, and an `end` comment.
"""

import re
import tomllib
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from spinbench.board import rules
from spinbench.board.contest import Gain, contenders
from spinbench.board.entry import Entry
from spinbench.board.folder import read_board
from spinbench.board.published import reported_figure
from spinbench.board.titles import data_title
from spinbench.reporting.columns import METRICS
from spinbench.reporting.statistics import Difference, Estimate, differences_from, spell

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
_TABLE = re.compile(r"(<!-- table (\{[^\n]*\}) -->\n).*?(<!-- end -->)", re.S)
_TITLES = {name: metric.title for name, metric in METRICS.items()}
_DAGGERS = {"unconverged": "†", "outdated": "‡"}

Rows = list[list[str]]


def estimate(entry: Entry, metric: str) -> str:
    values = [run.metrics[metric] for run in entry.finished if metric in run.metrics]
    if not values:
        return ""
    text = spell(Estimate.of(values, entry.test_ratio))
    return text if len(values) == len(entry.runs) else f"{text} ({len(values)}/{len(entry.runs)})"


def _with_flags(text: str, entry: Entry) -> str:
    """The page's text says which suites are shortened, and what the daggers mean."""
    others = [flag for flag in entry.flags if flag not in ("shortened", *_DAGGERS)]
    daggers = "".join(sign for flag, sign in _DAGGERS.items() if flag in entry.flags)
    return text + daggers + (f" ({', '.join(others)})" if others else "")


def _spelled(found: Difference | None) -> str:
    if not found:
        return ""
    return ("**{}**" if found.significant else "{}").format(spell(found))


def scores_of(entry: Entry, seeds: Sequence[int]) -> list[float]:
    by_seed = {run.seed: run.metrics["nll"] for run in entry.finished}
    return [by_seed.get(seed, np.nan) for seed in seeds]


def differences(entries: Sequence[Entry], label: str) -> list[str]:
    """Each entry's NLL less that of the entry with this label, paired by seed."""
    reference = [entry.label for entry in entries].index(label)
    scores = np.array([scores_of(entry, entries[reference].seeds) for entry in entries])
    return list(map(_spelled, differences_from(scores, reference, entries[reference].test_ratio)))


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


def across(entries: Sequence[Entry], per: Sequence[str], reference: str) -> Rows:
    """Each entry's NLL less the reference's, with a column for each setting of the keys `per`.

    An entry that has no value for a key, as a baseline has no method, stands under every one.
    """
    placed = []
    for entry in entries:
        values, label = [], entry.label
        for key in per:
            value, label = _take(entry, key, label)
            values.append(value)
        placed.append((tuple(values), entry.model_copy(update={"label": label})))
    settings = sorted({values for values, _ in placed if None not in values})
    varied = [len(set(values)) > 1 for values in zip(*settings, strict=True)]
    columns = {}
    for setting in settings:
        own = [
            entry
            for values, entry in placed
            if all(its in (wanted, None) for its, wanted in zip(values, setting, strict=True))
        ]
        named = zip(per, setting, strict=True)
        names = [value if isinstance(value, str) else f"`{key}` {value}" for key, value in named]
        columns[", ".join(compress(names, varied)) or names[0]] = {
            entry.label: _with_flags(difference or f"NLL {estimate(entry, 'nll')}", entry)
            for entry, difference in zip(own, differences(own, reference), strict=True)
        }
    is_baseline = {entry.label: not entry.plugins.prior for _, entry in placed}
    order = sorted(is_baseline, key=lambda one: (one != reference, is_baseline[one], one.lower()))
    body = [[f"`{one}`", *(column.get(one, "") for column in columns.values())] for one in order]
    return [["Entry", *columns], *body]


def _take(entry: Entry, key: str, label: str) -> tuple[object, str]:
    """The entry's value of a key, and the label without that value.

    The key is `data`, `train_share`, `method`, `Prior` for the label's last part, a task option
    or a `[fit]` key.
    """
    if key == "data":
        return data_title(entry, with_share=False), label
    if key == "train_share":
        return entry.settings.train_share, label
    if key == "method":
        method = entry.plugins.method.name
        return method if entry.plugins.prior else None, label.removeprefix(f"{method}: ")
    if key == "Prior":
        label, _, prior = label.partition(": ")
        return prior or None, label
    value = entry.plugins.task.options.get(key, entry.fit_value(key))
    value = value["name"] if isinstance(value, dict) else value
    return value, label.replace(f" {key}={value}", "")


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


def _cell(gain: Gain) -> str:
    marks = {"better": "**{}**", "worse": "**{}**", "unconverged": "{}†"}
    return marks.get(gain.verdict, "{}").format(gain)


def verdicts(entries: Sequence[Entry], under: str, each_benchmark: bool = True) -> Rows:
    """The contest's gains under one method. Those that are `better` or `worse` are bold."""
    body = [
        [f"`{one.label}`", f"`{overall.verdict}`", *map(_cell, (overall, *one.gains.values()))]
        for one in contenders(entries)
        if one.method == under and not one.is_reference and (overall := one.overall)
    ]
    rows = [["Entry", "Verdict", "Overall", *rules.CONTEST_TASKS], *body]
    return rows if each_benchmark else [row[:3] for row in rows]


def over_baselines(entries: Sequence[Entry], baselines: Sequence[str]) -> Rows:
    """Each prior's overall gain over these baselines in the contest, under each method."""
    judged = {(one.label, one.method): one for one in contenders(entries) if one.overall}
    columns = [(baseline, method) for method in rules.CONTEST_METHODS for baseline in baselines]

    def cell(label: str, baseline: str, method: str) -> str:
        if (label, method) not in judged:
            return "not run"
        own, theirs = judged[label, method].overall, judged[baseline, method].overall
        by_seed = np.subtract(own.by_seed, theirs.by_seed)
        return _cell(Gain((*by_seed,), own.unconverged + theirs.unconverged))

    priors = dict.fromkeys(one.label for one in judged.values() if not one.is_baseline)
    body = [[f"`{label}`", *(cell(label, *column) for column in columns)] for label in priors]
    return [["Prior", *(f"`{method}`, over `{label}`" for label, method in columns)], *body]


def _selected(entries: Sequence[Entry], arguments: dict[str, Any]) -> list[Entry]:
    """The entries that a table's arguments select. Those arguments are taken out."""
    suites, labels = arguments.pop("suites"), arguments.pop("labels", "")
    chosen = [e for e in entries if e.suite in suites and re.search(labels, e.label)]
    if benchmark := arguments.pop("benchmark", None):
        chosen = [entry for entry in chosen if re.search(benchmark, entry.benchmark)]
    if suite := arguments.pop("baselines_of", None):
        wanted = {(suite, entry.benchmark) for entry in chosen}
        chosen += [e for e in entries if not e.plugins.prior and (e.suite, e.benchmark) in wanted]
    if count := arguments.pop("seeds", None):
        chosen = [
            entry.changed(seeds=entry.seeds[:count], runs=entry.runs[:count]) for entry in chosen
        ]
    return chosen


def filled(page: str, entries: Sequence[Entry]) -> str:
    """The page, with each of its tables written anew."""

    def table(found: re.Match[str]) -> str:
        arguments = tomllib.loads(f"table = {found[2]}")["table"]
        chosen = _selected(entries, arguments)
        layouts = {
            "options": by_task,
            "per": across,
            "under": verdicts,
            "baselines": over_baselines,
        }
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
