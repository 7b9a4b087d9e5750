"""The ranked tables, and what can be claimed from them."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spinbench.hashing import digest
from spinbench.leaderboard import rules
from spinbench.leaderboard.entry import Entry
from spinbench.leaderboard.grouping import Group, like_with_like
from spinbench.leaderboard.significance import Array, holm, paired, ranks
from spinbench.result_tables.statistics import mean_and_margin


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    significant: bool = False


@dataclass
class Standing:
    entry: Entry
    metrics: dict[str, Estimate]
    seconds: float | None
    unranked: str
    """Why it has no rank, if it has none."""
    rank: int | None = None
    against: dict[str, Estimate] = field(default_factory=dict)

    @property
    def score(self) -> float:
        return self.metrics[rules.RANKED_BY].mean if self.metrics else math.inf


@dataclass(frozen=True)
class Table:
    id: str
    group: Group
    standings: list[Standing]
    references: dict[str, Entry]
    lead: Estimate | None
    """The first entry's NLL less the second's."""

    @property
    def example(self) -> Entry:
        return self.group.entries[0]

    @cached_property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]


def rank_entries(entries: Iterable[Entry]) -> list[Table]:
    """Whole data come first, then fields of more than a pair, then full lengths."""

    def prominence(table: Table) -> tuple[bool, bool, bool, str, str]:
        entry = table.example
        return entry.partial, len(table.standings) < 3, entry.shortened, entry.benchmark, table.id

    return sorted(map(_table, like_with_like(entries)), key=prominence)


def _table(group: Group) -> Table:
    ratio = max(entry.test_ratio for entry in group.entries)
    usual = Counter(tuple(entry.seeds) for entry in group.entries if not _unranked(entry))
    common = {*usual.most_common(1)[0][0]} if usual else set()
    standings = [_standing(entry, ratio, common) for entry in group.entries]
    ood_sets = Counter(
        entry.finished[0].data.get("ood-0") for entry in group.entries if entry.finished
    )
    usual_ood = next((name for name, _ in ood_sets.most_common() if name), None)
    for standing in standings:
        if any(run.data.get("ood-0") != usual_ood for run in standing.entry.finished[:1]):
            standing.metrics.pop("auroc_entropy", None)
    standings.sort(key=lambda s: (bool(s.unranked), s.score, s.entry.label))
    seeds = sorted({seed for entry in group.entries for seed in entry.seeds})
    eligible = [standing for standing in standings if not standing.unranked]
    references, lead = {}, None
    if eligible:
        # One result under two labels is one competitor.
        scores = np.array([scores_of(standing.entry, seeds) for standing in eligible])
        distinct, twin = np.unique(np.nan_to_num(scores, nan=np.inf), axis=0, return_inverse=True)
        distinct, twin = np.where(np.isinf(distinct), np.nan, distinct), twin.ravel()
        places = ranks(distinct, ratio, rules.SIGNIFICANCE)[twin]
        for standing, place in zip(eligible, places, strict=True):
            standing.rank = int(place)
        for name in rules.REFERENCES:
            if (index := _reference(eligible, name)) is not None:
                references[name] = eligible[index].entry
                differences = differences_from(distinct, twin[index], ratio)
                for standing, row in zip(eligible, twin, strict=True):
                    if difference := differences[row]:
                        standing.against[name] = difference
        if (others := twin[twin != twin[0]]).size:
            lead = differences_from(distinct[[twin[0], others[0]]], 1, ratio)[0]
    key = [group.entries[0].benchmark, group.terms, min(entry.id for entry in group.entries)]
    return Table(f"t{digest(key)[:10]}", group, standings, references, lead)


def _unranked(entry: Entry) -> str:
    failed = sum(run.status not in ("ok", "missing") for run in entry.runs)
    counts = {"failed": failed, "missing": len(entry.runs) - len(entry.finished) - failed}
    reasons = [f"{count} {what}" for what, count in counts.items() if count]
    return ", ".join(reasons) or "one seed" * (len(entry.runs) == 1)


def _standing(entry: Entry, ratio: float, common_seeds: set[int]) -> Standing:
    unranked = _unranked(entry) or "other seeds" * (len(common_seeds & {*entry.seeds}) < 2)
    if not (runs := entry.finished):
        return Standing(entry, {}, None, unranked)
    shown = [n for n in (rules.RANKED_BY, *rules.COLUMNS) if all(n in r.metrics for r in runs)]
    metrics = {
        name: Estimate(*mean_and_margin([run.metrics[name] for run in runs], ratio))
        for name in shown
    }
    return Standing(entry, metrics, statistics.fmean(run.seconds or 0 for run in runs), unranked)


def scores_of(entry: Entry, seeds: Sequence[int]) -> list[float]:
    by_seed = {run.seed: run.metrics[rules.RANKED_BY] for run in entry.finished}
    return [by_seed.get(seed, math.nan) for seed in seeds]


def _reference(standings: Sequence[Standing], name: str) -> int | None:
    """Among several, the one with the plainest label. Never by its result."""
    fitting = [
        (entry.label != name, len(entry.label), entry.id, index)
        for index, entry in enumerate(standing.entry for standing in standings)
        for prior in [entry.plugins.prior]
        if (entry.plugins.method.name, prior and prior.name) == rules.REFERENCES[name]
    ]
    return min(fitting)[-1] if fitting else None


def differences_from(scores: Array, reference: int, ratio: float) -> list[Estimate | None]:
    differences = paired(scores, scores[reference], ratio)
    differences.p[reference] = np.nan
    return [
        Estimate(float(mean), float(margin), bool(p < rules.SIGNIFICANCE)) if p >= 0 else None
        for mean, margin, p in zip(
            differences.mean, differences.margin, holm(differences.p), strict=True
        )
    ]
