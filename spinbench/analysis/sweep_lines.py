"""Sorting a run's rows into the panels, lines and points of its sweeps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from spinbench.contracts.registry import spell_options
from spinbench.reporting.rows import Row
from spinbench.reporting.statistics import Estimate
from spinbench.store.listing import ListedRow

Result = tuple[ListedRow, Row]
_TITLE_PARTS = ("task", "model", "protocol")


@dataclass
class Point:
    """One entry's rows at one value of the axis, and the column that has their scores."""

    value: Any
    column: str
    rows: list[Row] = field(default_factory=list)

    @property
    def estimate(self) -> Estimate:
        return Estimate.of((row[self.column] for row in self.rows), self.rows[0].test_ratio)


@dataclass
class Panel:
    """Lines that share an axis, and the entries that do not vary along it."""

    lines: dict[str, dict[str, Point]] = field(default_factory=dict)
    """By the line's name, and then by the value as text."""
    levels: dict[str, Point] = field(default_factory=dict)

    def add(self, line: str, value: Any, row: Row, column: str) -> None:
        point = self.lines.setdefault(line, {}).setdefault(spelled(value), Point(value, column))
        point.rows.append(row)

    @property
    def values(self) -> dict[str, Any]:
        return {text: p.value for points in self.lines.values() for text, p in points.items()}


def spelled(value: Any) -> str:
    return spell_options({"": value})[0].removeprefix("=")


def grid_axes(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(key for listed, _ in results for key in listed.grid_point))


def grid_panels(
    results: Sequence[Result], listing: Sequence[ListedRow], axis: str, metric: str
) -> dict[str, Panel]:
    """By title. `listing` is the whole run, which shows whose grid each key is in."""
    shared, several_suites = _benchmark_keys(listing), len({r.suite for r in listing}) > 1
    panels: dict[str, Panel] = {}
    for listed, row in results:
        if row.get(metric) is None:
            continue
        point, of_benchmark = listed.grid_point, shared[row.suite, row.benchmark]
        title = _title_without(axis, listed) if axis in of_benchmark else row.benchmark
        panel = panels.setdefault(f"{row.suite}: {title}" if several_suites else title, Panel())
        of_entry = {key: value for key, value in point.items() if key not in of_benchmark}
        if axis in of_benchmark:
            panel.add(row.label, point[axis], row, metric)
        elif axis in of_entry:
            others = spell_options({key: v for key, v in of_entry.items() if key != axis})
            panel.add(" ".join([listed.series, *others]), point[axis], row, metric)
        elif not of_entry:
            panel.levels.setdefault(row.label, Point(None, metric)).rows.append(row)
    return {title: panel for title, panel in panels.items() if len(panel.values) > 1}


def shift_panels(rows: Iterable[Row], metric: str) -> dict[str, Panel]:
    """By the name of the shift. Severity 0 is the test set as it is."""
    panels: dict[str, Panel] = {}
    for row in rows:
        for column in row.metrics:
            if found := re.fullmatch(rf"{re.escape(metric)}_shift/(.+)@(\d+)", column):
                panel = panels.setdefault(found[1], Panel())
                if found[2] == "1":
                    panel.add(row.label, 0, row, metric)
                panel.add(row.label, int(found[2]), row, column)
    return panels


def _benchmark_keys(listing: Sequence[ListedRow]) -> dict[tuple[str, str], set[str]]:
    """By suite and benchmark, the grid's keys that have one value in all its rows."""
    common: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for row in listing:
        own = {(key, spelled(value)) for key, value in row.grid_point.items()}
        common.setdefault((row.suite, row.benchmark), own).intersection_update(own)
    return {benchmark: {key for key, _ in pairs} for benchmark, pairs in common.items()}


def _title_without(axis: str, listed: ListedRow) -> str:
    """What the benchmarks along an axis have in common: a title less the axis's own words."""
    owner, _, option = axis.removesuffix(".name").partition(".")
    value = listed.grid_point[axis]
    # A title that the suite has twice ends in a number.
    title = re.sub(r" #\d+$", "", listed.benchmark)
    if owner in _TITLE_PARTS and not option:
        parts = title.split(" / ")
        del parts[_TITLE_PARTS.index(owner)]
        kept = " / ".join(parts)
    else:
        plugins = {"task": listed.declared.task, "model": listed.settings.model}
        if owner in plugins:
            # The title has the value as the plugin checked it, such as 1.0 for 1.
            axis, value = option, plugins[owner].options.get(option, value)
        (word,) = spell_options({axis: value})
        kept = re.sub(rf" {re.escape(word)}(?= |$)", "", title, count=1).removesuffix(" /")
    return kept + listed.benchmark.removeprefix(title)
