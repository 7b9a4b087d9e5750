"""Rows grouped into benchmarks and entries. `results`, `compare` and the board all show these."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from spinbench.reporting.columns import metric_named
from spinbench.reporting.flags import FLAGS, MARKS
from spinbench.reporting.rows import Row, spell_candidates
from spinbench.reporting.statistics import Array, Difference, Estimate, differences_from

T = TypeVar("T")


@dataclass(eq=False)
class Standing:
    """One entry of a lineup: its row for each seed, and what they come to."""

    rows: Sequence[Row]
    published: bool = False
    """Whether it comes from the board, beside a run's own entries."""
    remarks: Sequence[str] = ()
    """Sentences about it, besides those that follow from its rows."""

    @property
    def label(self) -> str:
        return self.rows[0].label

    @cached_property
    def marks(self) -> list[str]:
        """Those that any of its seeds has."""
        found = {flag for row in self.rows for flag in row.flags}
        found |= {"data-dependent" for row in self.rows if row.data_dependent}
        found |= {"still improving" for row in self.rows if row.still_improving}
        return [mark for mark in MARKS if mark in found]

    @property
    def flags(self) -> list[str]:
        return [mark for mark in self.marks if mark in FLAGS]

    def scores(self, metric: str) -> dict[int, float]:
        """By seed, for those that finished."""
        return {r.seed: r[metric] for r in self.rows if r.ok and r.get(metric) is not None}

    def estimate(self, metric: str) -> Estimate | None:
        scores = self.scores(metric)
        return Estimate.of(scores.values(), self.rows[0].test_ratio) if scores else None

    def score(self, metric: str = "nll") -> float:
        """The mean, turned so that lower is better. Without one, infinity."""
        found = self.estimate(metric)
        return metric_named(metric).direction * found.mean if found else math.inf

    @property
    def seed_count(self) -> str:
        done = sum(row.ok for row in self.rows)
        return str(done) if done == len(self.rows) else f"{done}/{len(self.rows)}"

    def notes(self) -> Iterator[str]:
        """What tuning chose, why any of its seeds have no result, and its remarks."""
        if (tried := self.rows[0].candidates) > 1:
            chosen = "; ".join(dict.fromkeys(row.tuned for row in self.rows if row.tuned))
            yield f"The best of {tried} by validation NLL. Chosen: {chosen or 'none'}."
        if nlls := [row.validation_nlls for row in self.rows if row.validation_nlls]:
            by_seed = {tuned: [one.get(tuned) for one in nlls] for tuned in nlls[0]}
            means = {k: None if None in v else np.array(v).mean() for k, v in by_seed.items()}
            yield f"Mean validation NLL of {spell_candidates(means)}."
        for alike in grouped((row for row in self.rows if not row.ok), lambda row: row.status):
            yield f"No result for seed {', '.join(str(r.seed) for r in alike)}: {alike[0].status}"
        yield from self.remarks


@dataclass(eq=False)
class Lineup:
    """The entries of one benchmark, whose rows can be paired by seed."""

    title: str
    standings: Sequence[Standing]

    @cached_property
    def rows(self) -> list[Row]:
        return [row for standing in self.standings for row in standing.rows]

    @cached_property
    def test_ratio(self) -> float:
        return max(row.test_ratio for row in self.rows)

    @cached_property
    def shortened(self) -> bool:
        """Whether to say so once for all the entries."""
        return all("shortened" in row.flags for row in self.rows)

    def metrics_among(self, names: Iterable[str]) -> list[str]:
        """Those that some entry has."""
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]

    def marks_of(self, standing: Standing) -> list[str]:
        return [mark for mark in standing.marks if not (mark == "shortened" and self.shortened)]


def lineups_of(rows: Sequence[Row]) -> list[Lineup]:
    """A lineup for each benchmark. Its title includes the suite's name if there are several."""
    several_suites = len({row.suite for row in rows}) > 1
    return [
        Lineup(
            f"{own[0].suite}: {own[0].benchmark}" if several_suites else own[0].benchmark,
            list(map(Standing, grouped(own, lambda row: row.label))),
        )
        for own in grouped(rows, lambda row: (row.suite, row.benchmark))
    ]


def score_table(standings: Sequence[Standing], metric: str, seeds: Collection[int]) -> Array:
    """A row for each entry and a column for each seed. A missing score is NaN."""
    scores = (standing.scores(metric) for standing in standings)
    table = [[own.get(seed, math.nan) for seed in seeds] for own in scores]
    return np.array(table, float).reshape(len(standings), len(seeds))


def differences(
    standings: Sequence[Standing], reference: Standing, metric: str = "nll"
) -> dict[Standing, Difference]:
    """Each entry less the reference, where there is a test. Holm's correction is over them all."""
    scores = score_table(standings, metric, reference.scores(metric))
    test_ratio = max(standing.rows[0].test_ratio for standing in standings)
    found = differences_from(scores, standings.index(reference), test_ratio)
    return {standing: one for standing, one in zip(standings, found, strict=True) if one}


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items of each key, in the order in which the keys first occur."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
