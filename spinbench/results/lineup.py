"""Which rows are compared with which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spinbench.board import rules
from spinbench.results.rows import Row
from spinbench.results.summary import grouped


@dataclass(frozen=True)
class Lineup:
    """The rows of one benchmark that can be paired by seed. Their labels tell the entries apart."""

    benchmark: str
    rows: Sequence[Row]
    published: frozenset[str] = frozenset()
    """The labels of the entries that come from the board, and not from the run."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """By label, why an entry of the run has no rivals from the board."""

    @property
    def entries(self) -> dict[str, list[Row]]:
        return {rows[0].label: rows for rows in grouped(self.rows, lambda row: row.label)}

    @property
    def usual_reference(self) -> str:
        """The run's first prior if the board is there too, or else `gaussian`, or the first row."""
        own = [row for row in self.rows if row.label not in self.published]
        if not self.published and rules.USUAL_REFERENCE in self.entries:
            return rules.USUAL_REFERENCE
        return next((row for row in own if row.prior), own[0]).label


def lineups_of(rows: Sequence[Row]) -> list[Lineup]:
    """A lineup for each benchmark. Its name includes the suite's only if there are several."""
    several_suites = len({row.suite for row in rows}) > 1
    return [
        Lineup(f"{own[0].suite}: {own[0].benchmark}" if several_suites else own[0].benchmark, own)
        for own in grouped(rows, lambda row: (row.suite, row.benchmark))
    ]
