"""The contest: how the priors of the suite `standard` stand across its benchmarks.

The summary uses positions and paired tests within each benchmark. NLLs are never averaged across
benchmarks, and an entry that lacks a benchmark has no mean position.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spinbench.board import rules
from spinbench.board.standings import Placing, Table
from spinbench.board.titles import data_title, entry_title
from spinbench.reporting.lineup import differences
from spinbench.reporting.names import METHODS


@dataclass(frozen=True)
class Tally:
    """On how many benchmarks one contender is significantly better than another, and worse."""

    better: int
    worse: int
    open: int


@dataclass(frozen=True)
class Contender:
    """A prior or a baseline under one kind of inference, with its row in each benchmark's table."""

    name: str
    standings: list[Placing | None]

    @property
    def example(self) -> Placing:
        return next(filter(None, self.standings))

    @property
    def title(self) -> str:
        return entry_title(self.example, self.name)

    @property
    def title_in_a_sentence(self) -> str:
        """Such as "SPIN (as published)", where a comma would read as part of the sentence."""
        head, _, detail = self.title.partition(", ")
        return self.title if not detail or "(" in self.title else f"{head} ({detail})"

    @property
    def span(self) -> tuple[int, int]:
        """From its best position to its worst. With one benchmark, that position's 95 % range."""
        rank = self.example.rank
        if rank and len(self.standings) == 1:
            return rank.low, rank.high
        return min(self.positions), max(self.positions)

    @property
    def is_baseline(self) -> bool:
        return self.example.entry.plugins.prior is None

    @property
    def positions(self) -> list[int]:
        return [row.rank.position for row in self.standings if row and row.rank]

    @property
    def mean_position(self) -> float | None:
        is_complete = len(self.positions) == len(self.standings)
        return statistics.fmean(self.positions) if is_complete else None

    @property
    def flags(self) -> Counter[str]:
        """On how many benchmarks it has each flag."""
        return Counter(flag for row in self.standings if row for flag in row.entry.flags)

    @property
    def sparsities_found(self) -> list[float]:
        return [found for row in self.standings if row for found in row.entry.sparsities_found]

    @property
    def candidates(self) -> int:
        return max(row.entry.candidates for row in self.standings if row)


@dataclass(frozen=True)
class Division:
    """The contest under one kind of inference: a table for each benchmark."""

    method: str
    tables: list[Table]
    contenders: list[Contender]
    """From the best mean position. Those without one follow."""

    @property
    def title(self) -> str:
        return METHODS.get(self.method, self.method)

    @property
    def seeds(self) -> int:
        return min(len(table.seeds) for table in self.tables)

    @property
    def cautions(self) -> list[str]:
        words = []
        if len(self.tables) < rules.CONTEST_BENCHMARKS:
            words.append(f"only {len(self.tables)} of {rules.CONTEST_BENCHMARKS} benchmarks")
        if self.seeds < rules.CONTEST_SEEDS:
            fewest = [table for table in self.tables if len(table.seeds) == self.seeds]
            names = ", ".join(data_title(table.example, with_share=False) for table in fewest)
            where = "" if fewest == self.tables else f" on {names}"
            words.append(f"only {self.seeds} of {rules.CONTEST_SEEDS} seeds{where}")
        if self.seeds < rules.SETTLED_SEEDS:
            words.append("provisional")
        return words

    @cached_property
    def priors(self) -> list[Contender]:
        """The priors that are ranked on every benchmark, from the best mean position."""
        return [one for one in self.contenders if one.mean_position and not one.is_baseline]

    @property
    def disqualified(self) -> list[Contender]:
        """The priors that entered every benchmark, but are not ranked on all of them."""
        entered = [one for one in self.contenders if all(one.standings) and not one.is_baseline]
        return [one for one in entered if one.mean_position is None and one not in self.outdated]

    @cached_property
    def outdated(self) -> list[Contender]:
        """The priors that have to be run again, since a correction has changed their results."""
        return [one for one in self.contenders if one.flags["outdated"] and not one.is_baseline]

    @cached_property
    def tied_for_first(self) -> list[Contender]:
        """The priors that share the best mean position. Empty if one has it alone."""
        best = [one for one in self.priors if one.mean_position == self.priors[0].mean_position]
        return best if len(best) > 1 else []

    @cached_property
    def close_rivals(self) -> list[Contender]:
        """The priors that the first is not clear of.

        It is clear of a rival if it is significantly better on more than half of the benchmarks.
        """
        first, *rivals = self.priors
        return [one for one in rivals if 2 * self._wins(first, one) <= len(self.tables)]

    @cached_property
    def against_baselines(self) -> dict[str, Tally]:
        """How the first prior fares against each baseline, by the baseline's name in words."""
        tallies = {}
        for method, words in rules.CONTEST_BASELINES.items():
            complete = [one for one in self.contenders if one.mean_position]
            fitting = [one for one in complete if one.example.entry.plugins.method.name == method]
            if fitting:
                # Among several, the one with the plainest label. Never by its result.
                baseline = min(fitting, key=lambda one: (len(one.name), one.name))
                tallies[words] = self._tally(self.priors[0], baseline)
        return tallies

    def _wins(self, first: Contender, second: Contender) -> int:
        rows = zip(self.tables, first.standings, second.standings, strict=True)
        return sum(table.beats(one, other) for table, one, other in rows if one and other)

    def _tally(self, prior: Contender, baseline: Contender) -> Tally:
        rows = zip(self.tables, prior.standings, baseline.standings, strict=True)
        found = [differences(table.ranked, base)[own] for table, own, base in rows if own and base]
        better = sum(one.significant and one.mean < 0 for one in found)
        worse = sum(one.significant and one.mean > 0 for one in found)
        return Tally(better, worse, len(found) - better - worse)


@dataclass(frozen=True)
class Contest:
    """A division for each kind of inference. There is none until the suite has been run."""

    divisions: list[Division]

    @cached_property
    def tables(self) -> list[Table]:
        """Benchmark by benchmark, so that a benchmark's divisions follow each other."""
        tables = dict.fromkeys(table for one in self.divisions for table in one.tables)
        return sorted(tables, key=lambda table: data_title(table.example))

    @cached_property
    def rows(self) -> list[list[Contender | None]]:
        """A row for each name, with its contender in each division, if it has one there."""
        by_name = [{one.name: one for one in division.contenders} for division in self.divisions]
        names = dict.fromkeys(name for contenders in by_name for name in contenders)
        return [[contenders.get(name) for contenders in by_name] for name in names]


def contest_of(tables: Sequence[Table]) -> Contest:
    entered: dict[str, dict[str, Table]] = {}
    for table in tables:
        entry = table.example
        share = rules.CONTEST_TRAIN_SHARES.get(entry.plugins.task.name)
        if entry.partial or table.shortened or entry.settings.train_share != share:
            continue
        for method in {_contest_method(standing) for standing in table.ranked} - {""}:
            by_benchmark = entered.setdefault(method, {})
            rival = by_benchmark.setdefault(table.example.benchmark, table)
            # A run of the suite with changed settings has a table too, but a smaller one.
            if len(table.ranked) > len(rival.ranked):
                by_benchmark[table.example.benchmark] = table
    return Contest(
        [_division(method, _well_attended(method, entered[method])) for method in sorted(entered)]
    )


def _well_attended(method: str, by_benchmark: dict[str, Table]) -> list[Table]:
    """The tables with at least half as many of the contest's priors as the fullest has.

    Otherwise one prior on a benchmark of its own would cost all the others their mean position.
    """
    counts = {
        table: sum(_contest_method(standing) == method for standing in table.standings)
        for table in by_benchmark.values()
    }
    return [table for table, count in counts.items() if 2 * count >= max(counts.values())]


def _contest_method(standing: Placing) -> str:
    """The method of a prior that was entered in the contest, and otherwise nothing."""
    entry = standing.entry
    is_entered = entry.suite == rules.CONTEST and entry.plugins.prior
    return entry.plugins.method.name if is_entered else ""


def _division(method: str, attended: Sequence[Table]) -> Division:
    tables = sorted(attended, key=lambda table: data_title(table.example))
    rows: dict[str, list[Placing | None]] = {}
    for column, table in enumerate(tables):
        own = [s for s in table.standings if s.entry.plugins.method.name == method]
        baselines = [s for s in table.standings if s.entry.plugins.prior is None]
        prefix = _method_prefix(method, own)
        for standing in own + baselines:
            name = standing.label.removeprefix(prefix)
            rows.setdefault(name, [None] * len(tables))[column] = standing
    contenders = [Contender(name, standings) for name, standings in rows.items()]
    contenders.sort(key=lambda one: (one.mean_position is None, one.mean_position, one.name))
    return Division(method, tables, contenders)


def _method_prefix(method: str, standings: Sequence[Placing]) -> str:
    """The usual start of the labels, such as "sghmc: ", which the division's title says already."""
    starts = Counter(
        standing.label.partition(": ")[0] + ": "
        for standing in standings
        if standing.label.startswith(method) and ": " in standing.label
    )
    return starts.most_common(1)[0][0] if starts else ""
