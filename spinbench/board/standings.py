"""The board's tables: who is ranked, where, and how far from the reference entries."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.grouping import Group, Terms, like_with_like, ood_set
from spinbench.board.labels import unique_names, unusual_settings
from spinbench.hashing import digest
from spinbench.results.significance import (
    Array,
    Difference,
    Rank,
    differences_from,
    ranks,
    significantly_lower,
)
from spinbench.results.statistics import mean_and_margin


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and the half-width of its 95 % interval if there are several."""

    mean: float
    margin: float | None


@dataclass(eq=False)
class Standing:
    """One entry's row in one table."""

    entry: Entry
    metrics: dict[str, Estimate]
    unranked: str
    """Why it has no rank, if it has none."""
    name: str = ""
    """Its label, made unique within the table."""
    unusual: list[str] = field(default_factory=list)
    rank: Rank | None = None
    against: dict[str, Difference] = field(default_factory=dict)
    """Its NLL less that of each of the table's references."""

    @property
    def score(self) -> float:
        return self.metrics[rules.RANKED_BY].mean if self.metrics else math.inf


@dataclass(frozen=True, eq=False)
class Table:
    """Entries that ran under the same conditions, from the lowest mean NLL. The unranked follow."""

    id: str
    example: Entry
    """An entry that has all the table's conditions."""
    terms: Terms
    seeds: list[int]
    test_ratio: float
    standings: list[Standing]
    references: dict[str, Standing]

    @cached_property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if not standing.unranked]

    @cached_property
    def scores(self) -> Array:
        """The NLL of each ranked entry on each of the table's seeds."""
        rows = [scores_of(standing.entry, self.seeds) for standing in self.ranked]
        return np.array(rows).reshape(len(rows), len(self.seeds))

    @cached_property
    def lower(self) -> Array:
        return significantly_lower(self.scores, self.test_ratio)

    @property
    def shifts(self) -> Sequence[str]:
        """Those that its shifted scores are means over."""
        shown = (s.entry.settings.shifts for s in self.standings if "nll_shift" in s.metrics)
        return next(shown, [])

    @cached_property
    def suite(self) -> str:
        """The suite that most of its entries with a prior come from. Baselines join any table."""
        entries = [row.entry for row in self.standings if row.entry.plugins.prior]
        suites = sorted(entry.suite for entry in entries or [self.example])
        return Counter(suites).most_common(1)[0][0]

    @property
    def provisional(self) -> bool:
        return len(self.seeds) < rules.SETTLED_SEEDS

    @cached_property
    def shortened(self) -> bool:
        """Whether all its fits have the flag, which their runs gave them."""
        fits = [row.entry for row in self.standings if row.entry.plugins.prior]
        return all("shortened" in entry.flags for entry in fits or [self.example])

    def beats(self, standing: Standing, rival: Standing) -> bool:
        """Whether the first has a significantly lower NLL, corrected over all pairs."""
        return bool(self.lower[self._rows[standing], self._rows[rival]])

    def differences_from(self, reference: Standing) -> dict[Standing, Difference]:
        found = differences_from(self.scores, self._rows[reference], self.test_ratio)
        return {row: one for row, one in zip(self.ranked, found, strict=True) if one}

    @cached_property
    def _rows(self) -> dict[Standing, int]:
        return {standing: row for row, standing in enumerate(self.ranked)}


def rank_entries(entries: Iterable[Entry]) -> list[Table]:
    """All the tables. Whole data come first, then tables of more than a pair, then full lengths."""

    def prominence(table: Table) -> tuple[object, ...]:
        entry, cooling = table.example, (table.terms.kl_weight, table.terms.temperature)
        order = [-value if isinstance(value, float) else 0 for value in cooling]
        is_pair = len(table.standings) < 3
        return entry.partial, is_pair, table.shortened, entry.benchmark, order, table.id

    return sorted(map(_table, like_with_like(entries)), key=prominence)


def scores_of(entry: Entry, seeds: Sequence[int]) -> list[float]:
    by_seed = {run.seed: run.metrics[rules.RANKED_BY] for run in entry.finished}
    return [by_seed.get(seed, math.nan) for seed in seeds]


def find_reference(entries: Sequence[Entry], name: str) -> Entry | None:
    """The entry that has the settings of `rules.REFERENCES[name]`. Results play no part.

    Among several, it is the one whose `[fit]` settings the most other entries share.
    """
    wanted = rules.REFERENCES[name]

    def fits(entry: Entry) -> bool:
        method, prior = entry.plugins.method, entry.plugins.prior
        if method.name not in wanted.methods or (prior and prior.name) != wanted.prior:
            return False
        options = prior.options if prior else {}
        is_plain = entry.candidates == 1 and not entry.outdated_by
        return is_plain and wanted.prior_options.items() <= options.items()

    def recipe(entry: Entry) -> str:
        return digest(entry.settings.fit.model_dump())

    fitting = list(filter(fits, entries))
    if len(fitting) < 2:
        return next(iter(fitting), None)
    uses = Counter(recipe(entry) for entry in entries if entry.plugins.prior)
    return min(fitting, key=lambda e: (-uses[recipe(e)], e.label != name, len(e.label), e.id))


def _table(group: Group) -> Table:
    entries, seeds = group.entries, _seeds(group.entries)
    test_ratio = max(entry.test_ratio for entry in entries)
    by_id = {entry.id: _standing(entry, seeds, test_ratio) for entry in entries}
    _hide_other_ood_sets(list(by_id.values()))
    _hide_other_shifts(list(by_id.values()))
    chosen = {name: find_reference(entries, name) for name in rules.REFERENCES}
    names = unique_names(entries, keeping={entry.id for entry in chosen.values() if entry})
    for key, unusual in unusual_settings(entries).items():
        by_id[key].name, by_id[key].unusual = names[key], unusual
    references = {
        name: by_id[entry.id]
        for name, entry in chosen.items()
        if entry and not by_id[entry.id].unranked
    }
    standings = sorted(by_id.values(), key=lambda s: (bool(s.unranked), s.score, s.name))
    table = Table(
        f"t{group.key[:10]}", entries[0], group.terms, seeds, test_ratio, standings, references
    )
    if table.ranked:
        for standing, rank in zip(table.ranked, ranks(table.scores, table.lower), strict=True):
            standing.rank = rank
    for name, reference in references.items():
        for standing, difference in table.differences_from(reference).items():
            standing.against[name] = difference
    return table


def _seeds(entries: Sequence[Entry]) -> list[int]:
    """The seeds that at least half of the entries declare, so that no minority can change them."""
    entries = [entry for entry in entries if not entry.outdated_by] or entries
    declared = Counter(seed for entry in entries for seed in entry.seeds)
    return sorted(seed for seed, count in declared.items() if 2 * count >= len(entries))


def _standing(entry: Entry, seeds: Sequence[int], test_ratio: float) -> Standing:
    unranked = _why_unranked(entry, seeds)
    runs = [run for run in entry.finished if unranked or run.seed in seeds]
    metrics = {
        name: Estimate(*mean_and_margin([run.metrics[name] for run in runs], test_ratio))
        for name in (rules.RANKED_BY, *rules.COLUMNS)
        if runs and all(name in run.metrics for run in runs)
    }
    return Standing(entry, metrics, unranked)


def _why_unranked(entry: Entry, seeds: Sequence[int]) -> str:
    statuses = {run.seed: run.status for run in entry.runs}
    failed = sum(status not in ("ok", "missing") for status in statuses.values())
    missing = sum(statuses.get(seed, "missing") == "missing" for seed in seeds)
    reasons = [flag for flag in entry.flags if flag in rules.DISQUALIFYING_FLAGS]
    for count, what in ((failed, "failed"), (missing, "missing")):
        if count:
            reasons.append(f"{count} {'seed' if count == 1 else 'seeds'} {what}")
    if not reasons and len(seeds) < 2:
        return "one seed" if len(entry.seeds) == 1 else "too few seeds in common"
    return ", ".join(reasons)


def _hide_other_shifts(standings: Sequence[Standing]) -> None:
    """Keeps the means under shift only for the entries that have the table's usual shifts."""
    lists = {s: tuple(s.entry.settings.shifts) for s in standings if "nll_shift" in s.metrics}
    uses = Counter(lists.values())
    usual = max(uses, key=lambda shifts: (uses[shifts], len(shifts), shifts), default=None)
    for standing, shifts in lists.items():
        if shifts != usual:
            for name in rules.SHIFT_MEANS:
                standing.metrics.pop(name, None)


def _hide_other_ood_sets(standings: Sequence[Standing]) -> None:
    """Keeps the OOD AUROC only for the entries that were scored on the table's usual OOD set."""
    sets = {s: ood_set(s.entry.finished[0]) for s in standings if s.entry.finished}
    usual = Counter(filter(None, sets.values())).most_common(1)
    for standing, fingerprint in sets.items():
        if not usual or fingerprint != usual[0][0]:
            standing.metrics.pop("auroc_entropy", None)
