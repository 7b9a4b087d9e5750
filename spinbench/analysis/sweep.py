"""A metric against each axis of a run's grids, and against the severity of its shifts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from spinbench.analysis.exhibit import (
    GREY,
    Exhibit,
    legend_below,
    legend_text,
    note_under_title,
    panels,
    plain,
    series,
)
from spinbench.analysis.study import entry_order
from spinbench.analysis.sweep_lines import Panel, Point, grid_axes, grid_panels, shift_panels
from spinbench.errors import InputError
from spinbench.hashing import digest
from spinbench.reporting.columns import metric_named
from spinbench.reporting.flags import FLAGS
from spinbench.reporting.lineup import Standing, lineups_of
from spinbench.reporting.rows import Row, check_metrics, read_rows, resolve_row, selected_rows
from spinbench.store.files import slug
from spinbench.store.folder import RunFolder

_INTERVALS = (
    " Points are means over seeds, and bars their 95 % intervals. Bars that overlap can still hide "
    "a difference, as entries share their seeds: the paired comparison tests that."
)
_GRID_CAPTION = "{metric} against {axis}, one of the settings that the suite varies." + _INTERVALS
_LEVEL_CAPTION = " A level line, in the band of its interval, is an entry that does not vary it."
_SHIFT_CAPTION = (
    "{metric} on corrupted copies of the test set, which are the same for every entry. Severity 0 "
    "is the test set as it is." + _INTERVALS
)
_MOST_TICKS = 8
# Of the axis's width, between the points of neighbouring lines.
_DODGE = 0.008
_DODGE_WITHOUT_LINES = 0.6
_COLOURS_TRIED = 10


def write_sweeps(
    run: RunFolder, only: Mapping[str, Any], metrics: Sequence[str], out: Path
) -> Iterator[Path]:
    rows = read_rows(run, only)
    if not any(row.ok for row in rows):
        raise InputError(
            f"{run.path}: none of these rows has finished. Repeat its `spinbench run`."
        )
    check_metrics(rows, metrics, "--metric")
    found = {metric: list(sweeps(run, only, metric)) for metric in metrics}
    for metric, exhibits in found.items():
        if not exhibits:
            raise InputError(
                f"{run.path}: has nothing to draw {metric} against. A sweep needs results at two "
                "values of a grid, such as grid = { train_share = [0.1, 1.0] }, or under `shifts`."
            )
    for exhibits in found.values():
        yield from (exhibit.write(out, exhibit.name) for exhibit in exhibits)


def sweeps(run: RunFolder, only: Mapping[str, Any], metric: str) -> Iterator[Exhibit]:
    """A figure for each axis, and one for each benchmark that has shifts. It reads no weights."""
    listing = run.rows()
    results = [(listed, resolve_row(run, listed)) for listed in selected_rows(run, only)]
    results = [(listed, row) for listed, row in results if row.ok]
    order = entry_order(listing)
    for axis in grid_axes(results):
        if found := grid_panels(results, listing, axis, metric):
            figure, numbers = _draw(
                f"{metric_named(metric).title} against {axis}", found, axis, metric, order
            )
            caption = _GRID_CAPTION.format(metric=metric_named(metric).heading, axis=axis)
            if any(panel.levels for panel in found.values()):
                caption += _LEVEL_CAPTION
            yield Exhibit(f"sweep-{slug(axis)}-{slug(metric)}", figure, numbers, caption)

    clean = metric.removesuffix("_shift")
    for lineup in lineups_of([row for _, row in results]):
        if found := shift_panels(lineup.rows, clean):
            title = lineup.title
            figure, numbers = _draw(f"{title}, under shift", found, "severity", clean, order)
            name = f"sweep-shift-{slug(clean)}-{slug(title, 60)}-{digest(title)[:4]}"
            yield Exhibit(
                name, figure, numbers, _SHIFT_CAPTION.format(metric=metric_named(clean).heading)
            )


def _draw(
    title: str, found: Mapping[str, Panel], axis: str, metric: str, order: Sequence[str]
) -> tuple[Figure, list[dict[str, Any]]]:
    size = (5.0, 3.0) if len(found) == 1 else (3.4, 2.6)
    figure, plots = panels(title, len(found), 2 if len(found) == 4 else 3, size)
    rows = [row for panel in found.values() for _, point in _points(panel) for row in point.rows]
    common_flags = set(FLAGS).intersection(*(row.flags for row in rows))
    looks, numbers = _looks(found, order), []
    for plot, (name, panel) in zip(plots, found.items(), strict=True):
        _draw_panel(plot, panel, looks, common_flags)
        plot.set(
            title=plain(name, 42), xlabel=plain(axis), ylabel=plain(metric_named(metric).heading)
        )
        for line, point in _points(panel):
            numbers.append(_numbers(name, line, point, axis, metric))
    note_under_title(figure, _note(numbers, rows))
    legend_below(figure, *plots)
    return figure, numbers


def _points(panel: Panel) -> Iterator[tuple[str, Point]]:
    yield from ((line, p) for line, points in panel.lines.items() for p in points.values())
    yield from panel.levels.items()


def _numbers(panel: str, line: str, point: Point, axis: str, metric: str) -> dict[str, Any]:
    (mean, margin), first = point.estimate, point.rows[0]
    return {
        "panel": panel,
        "series": line,
        "benchmark": first.benchmark,
        "label": first.label,
        "axis": axis,
        "value": point.value,
        "metric": metric,
        "mean": mean,
        "margin": margin,
        "seeds": len(point.rows),
        "flags": ", ".join(Standing(point.rows).flags),
    }


def _note(numbers: Sequence[Mapping[str, Any]], rows: Sequence[Row]) -> str:
    """All that a reader must know who sees the figure far from its table."""
    fewest, most = (bound(row["seeds"] for row in numbers) for bound in (min, max))
    seeds = str(most) if fewest == most else f"{fewest} to {most}"
    note = f"Means of {seeds} seeds, with 95 % intervals." if most > 1 else "One seed."
    if any(row.partial for row in rows):
        note += " Partial data."
    if improving := [row for row in rows if row.still_improving]:
        note += f" {'All' if len(improving) == len(rows) else 'Some'} fits were still improving."
    for flag in FLAGS:
        flagged = [row for row in numbers if flag in row["flags"]]
        if len(flagged) == len(numbers):
            note += f" All are flagged {flag}."
        elif flagged:
            note += (
                f" Flagged {flag} (×): {', '.join(dict.fromkeys(r['series'] for r in flagged))}."
            )
    return note


def _looks(found: Mapping[str, Panel], order: Sequence[str]) -> dict[str, dict[str, Any]]:
    """An entry's own look. A line through several takes its first one's, if the colour is free."""
    firsts: dict[str, Row] = {}
    for panel in found.values():
        for line, point in _points(panel):
            firsts.setdefault(line, point.rows[0])
    looks: dict[str, dict[str, Any]] = {}
    for line, row in sorted(firsts.items(), key=lambda pair: pair[0] != pair[1].label):
        index, taken = order.index(row.label), {look["color"] for look in looks.values()}
        choices = [series(index + step, line) for step in range(_COLOURS_TRIED)]
        free = [look for look in choices if line == row.label or look["color"] not in taken]
        looks[line] = (free or choices)[0]
        if row.method == "dense":
            looks[line]["color"] = GREY
    return looks


def _draw_panel(
    plot: Any, panel: Panel, looks: Mapping[str, dict[str, Any]], common_flags: set[str]
) -> None:
    """A point gets a cross for any flag but those that the whole figure has."""
    places, is_ordered = _lay_out_axis(plot, panel.values)
    dodge = _DODGE if is_ordered else _DODGE_WITHOUT_LINES / len(panel.lines) / len(places)
    for number, (line, points) in enumerate(panel.lines.items()):
        texts = sorted(points, key=places.__getitem__)
        # Side by side, so that one line's bars do not hide another's.
        x = _dodged(plot, places, texts, dodge * (number - (len(panel.lines) - 1) / 2))
        means, margins = zip(*(points[text].estimate for text in texts), strict=True)
        look = looks[line] if is_ordered else looks[line] | {"linestyle": ""}
        plot.plot(x, means, **look)
        bars = [margin or 0 for margin in margins]
        plot.errorbar(x, means, bars, fmt="none", ecolor=look["color"], elinewidth=0.7)
        for text, place, mean in zip(texts, x, means, strict=True):
            if any(set(row.flags) - common_flags for row in points[text].rows):
                plot.plot(place, mean, "x", color=look["color"], markersize=9)
    for label, point in panel.levels.items():
        (mean, margin), look = point.estimate, looks[label]
        colour = look["color"]
        plot.axhline(mean, color=colour, linestyle=look["linestyle"], label=legend_text(label))
        if margin:
            plot.axhspan(mean - margin, mean + margin, color=colour, alpha=0.1, lw=0)


def _lay_out_axis(plot: Any, values: Mapping[str, Any]) -> tuple[dict[str, float], bool]:
    """Where each value lies, and whether a line between neighbours means anything."""
    if all(type(value) in (int, float) for value in values.values()):
        places = {text: float(value) for text, value in values.items()}
        if min(places.values()) > 0 and max(places.values()) >= 8 * min(places.values()):
            plot.set_xscale("log")
        if len(places) <= _MOST_TICKS:
            plot.set_xticks([*places.values()], [f"{place:g}" for place in places.values()])
            plot.minorticks_off()
        return places, True
    places = {text: float(number) for number, text in enumerate(values)}
    is_crowded = sum(map(len, places)) > 30
    slant = {"rotation": 30, "ha": "right"} if is_crowded else {}
    plot.set_xticks([*places.values()], [plain(text) for text in places], **slant)
    plot.set_xlim(-0.5, len(places) - 0.5)
    # Such as the widths of hidden layers.
    return places, all(isinstance(value, list) for value in values.values())


def _dodged(
    plot: Any, places: Mapping[str, float], texts: Sequence[str], share: float
) -> list[float]:
    low, high = min(places.values()), max(places.values())
    if plot.get_xscale() == "log":
        return [places[text] * (high / low) ** share for text in texts]
    return [places[text] + (high - low) * share for text in texts]
