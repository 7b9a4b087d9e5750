"""Where the marks of the site's plots go, in per cent of their box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from spinbench.leaderboard import rules
from spinbench.leaderboard.standings import Standing, Table

_MOST_NAMED, _MOST_POINTS = 14, 500
_LABEL_HEIGHT = 7


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float], least_span: float = 0.0) -> "Axis":
        low, high = min(values), max(values)
        span = max(high - low, least_span) or abs(high) / 10 or 1.0
        return cls((low + high) / 2 - 0.56 * span, (low + high) / 2 + 0.56 * span)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low or 1), 1)

    def ticks(self) -> list[float]:
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        return [float(tick) for tick in ticks if self.low <= tick <= self.high]


@dataclass(frozen=True)
class Point:
    standing: Standing
    x: float
    y: float
    label_y: float | None


@dataclass(frozen=True)
class CostPlot:
    metric: str
    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def intervals(table: Table) -> dict[str, tuple[float, float, float]]:
    """By entry id: the ends and the middle of its NLL's interval, on one axis for the table."""
    spans = {
        standing.entry.id: (nll.mean - (nll.margin or 0), nll.mean, nll.mean + (nll.margin or 0))
        for standing in table.standings
        if (nll := standing.metrics.get(rules.RANKED_BY))
    }
    axis = Axis.around([value for span in spans.values() for value in span] or [0.0])
    return {key: (axis.place(a), axis.place(b), axis.place(c)) for key, (a, b, c) in spans.items()}


def cost_plot(table: Table, metric: str) -> CostPlot | None:
    """Cost is on a log scale. The best entries are named in the margin."""
    shown = [standing for standing in table.standings if metric in standing.metrics][:_MOST_POINTS]
    if len(shown) < 2:
        return None
    costs = [math.log10(max(standing.seconds or 0, 0.01)) for standing in shown]
    values = [standing.metrics[metric].mean for standing in shown]
    across, up = Axis.around(costs, least_span=0.7), Axis.around(values)
    heights = [100 - up.place(value) for value in values]
    labels = _spread(heights[:_MOST_NAMED])
    points = [
        Point(standing, across.place(cost), height, labels.get(index))
        for index, (standing, cost, height) in enumerate(zip(shown, costs, heights, strict=True))
    ]
    factors = (1, 2, 5) if across.high - across.low < 2 else (1,)
    powers = range(math.floor(across.low), math.ceil(across.high))
    marks = [(across.place(p + math.log10(f)), f"{f * 10.0**p:g}") for p in powers for f in factors]
    y_ticks = [(100 - up.place(tick), f"{tick:.6g}") for tick in up.ticks()]
    return CostPlot(metric, points, [mark for mark in marks if 0 <= mark[0] <= 100], y_ticks)


def _spread(heights: Sequence[float]) -> dict[int, float]:
    """By index, the nearest heights in the same order at which labels don't overlap."""
    order, placed, floor = sorted(range(len(heights)), key=heights.__getitem__), {}, 0.0
    for position, index in enumerate(order):
        ceiling = 100 - _LABEL_HEIGHT * (len(order) - 1 - position)
        placed[index] = round(min(max(heights[index], floor), ceiling), 1)
        floor = placed[index] + _LABEL_HEIGHT
    return placed
