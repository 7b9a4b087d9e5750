"""Where the marks of the site's plots go, in per cent of their width."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from spinbench.board import rules
from spinbench.board.contest import Contest
from spinbench.board.standings import Table

_PADDING = 0.06


@dataclass(frozen=True)
class Axis:
    """A linear scale from values to per cent of a plot's width."""

    low: float
    high: float
    most_ticks: int
    whole_ticks: bool = False

    @classmethod
    def around(cls, values: Sequence[float], most_ticks: int, whole_ticks: bool = False) -> "Axis":
        low, high = min(values), max(values)
        padding = _PADDING * (high - low or abs(high) or 1.0)
        return cls(low - padding, high + padding, most_ticks, whole_ticks)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The place and the text of each tick."""
        locator = MaxNLocator(self.most_ticks, steps=[1, 2, 5, 10], integer=self.whole_ticks)
        values = locator.tick_values(self.low, self.high)
        return [(self.place(tick), f"{tick:.6g}") for tick in values if self.low < tick < self.high]


def nll_axis(table: Table) -> Axis:
    """An axis that holds the NLL's interval for every entry of the table."""
    ends = [
        nll.mean + side * (nll.margin or 0)
        for standing in table.standings
        if (nll := standing.metrics.get(rules.RANKED_BY))
        for side in (-1, 1)
    ]
    return Axis.around(ends or [0.0], most_ticks=3)


def position_axis(contest: Contest) -> Axis:
    """An axis from the first position to the last one in any of the contest's tables."""
    last = max(len(table.ranked) for table in contest.tables)
    return Axis.around([1, max(last, 2)], most_ticks=8, whole_ticks=True)
