"""The board's tables: who is ranked, under which name, and how far from the reference entries."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.grouping import Group, like_with_like
from spinbench.contracts.options import show
from spinbench.hashing import digest
from spinbench.reporting.columns import shown_in
from spinbench.reporting.flags import DISQUALIFYING_FLAGS
from spinbench.reporting.lineup import Lineup, Standing, differences, score_table
from spinbench.reporting.statistics import Difference, Rank, ranks, significantly_lower

_MOST_SETTINGS_NAMED = 3


@dataclass(eq=False, kw_only=True)
class Placing(Standing):
    """An entry's standing in a table of the board. Its label is unique there."""

    entry: Entry
    unranked: str
    """Why it has no rank, if it has none. A ranked entry has rows only for the table's seeds."""
    unusual: list[str]
    """The settings in which it differs from most of the table."""
    rank: Rank | None = None
    against: dict[str, Difference] = field(default_factory=dict)
    """Its NLL less that of each of the table's references."""


class Table(Lineup):
    """Entries that ran under the same conditions, from the lowest mean NLL. The unranked follow."""

    standings: list[Placing]

    def __init__(self, group: Group) -> None:
        entries = group.entries
        self.id, self.terms, self.seeds = f"t{group.key[:10]}", group.terms, _seeds(entries)
        self.example = entries[0]
        """An entry that has all the table's conditions."""
        self.ood_set = _usual(e.finished[0].ood_set for e in entries if e.finished)
        self.shifts = _usual(tuple(e.settings.shifts) for e in entries if e.finished) or ()
        chosen = {name: find_reference(entries, name) for name in rules.REFERENCES}
        labels = unique_names(entries, keeping={entry.id for entry in chosen.values() if entry})
        unusual = unusual_settings(entries)
        by_id = {e.id: self._placing(e, labels[e.id], unusual[e.id]) for e in entries}
        ordered = sorted(by_id.values(), key=lambda s: (bool(s.unranked), s.score(), s.label))
        super().__init__(self.example.benchmark, ordered)
        self.ranked = [standing for standing in ordered if not standing.unranked]
        self._places = {standing: place for place, standing in enumerate(self.ranked)}
        scores = score_table(self.ranked, "nll", self.seeds)
        self._lower = significantly_lower(scores, self.test_ratio)
        for standing, rank in zip(self.ranked, ranks(scores, self._lower), strict=True):
            standing.rank = rank
        self.references = {
            name: by_id[e.id] for name, e in chosen.items() if e and not by_id[e.id].unranked
        }
        for name, reference in self.references.items():
            found = differences(self.ranked, reference)
            for standing in self.ranked:
                if standing in found:
                    standing.against[name] = found[standing]

    @cached_property
    def suite(self) -> str:
        """The suite that most of its entries with a prior come from. Baselines join any table."""
        return Counter(sorted(entry.suite for entry in self._fits)).most_common(1)[0][0]

    @cached_property
    def shortened(self) -> bool:
        return all("shortened" in entry.flags for entry in self._fits)

    @property
    def provisional(self) -> bool:
        return len(self.seeds) < rules.SETTLED_SEEDS

    @cached_property
    def columns(self) -> list[str]:
        """The metrics that it shows beside the NLL."""
        return self.metrics_among(name for name in shown_in("board") if name != "nll")

    def beats(self, standing: Placing, rival: Placing) -> bool:
        """Whether the first has a significantly lower NLL, corrected over all pairs."""
        return bool(self._lower[self._places[standing], self._places[rival]])

    @property
    def _fits(self) -> list[Entry]:
        return [s.entry for s in self.standings if s.entry.plugins.prior] or [self.example]

    def _placing(self, entry: Entry, label: str, unusual: list[str]) -> Placing:
        unranked = _why_unranked(entry, self.seeds)
        rows = entry.rows(label, self.ood_set, self.shifts)
        remarks = [*unusual, *([f"not ranked ({unranked})"] if unranked else [])]
        return Placing(
            [row for row in rows if unranked or row.seed in self.seeds],
            remarks=[f"{remark}." for remark in remarks],
            entry=entry,
            unranked=unranked,
            unusual=unusual,
        )


def rank_entries(entries: Iterable[Entry]) -> list[Table]:
    """All the tables. Whole data come first, then tables of more than a pair, then full lengths."""

    def prominence(table: Table) -> tuple[object, ...]:
        entry, cooling = table.example, (table.terms.kl_weight, table.terms.temperature)
        order = [-value if isinstance(value, float) else 0 for value in cooling]
        is_pair = len(table.standings) < 3
        return entry.partial, is_pair, table.shortened, entry.benchmark, order, table.id

    return sorted(map(Table, like_with_like(entries)), key=prominence)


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
        is_plain = entry.candidates == 1 and not (
            entry.outdated_by or entry.fit_value("learn_scale")
        )
        return is_plain and wanted.prior_options.items() <= options.items()

    def recipe(entry: Entry) -> str:
        return digest(entry.settings.fit.model_dump())

    fitting = list(filter(fits, entries))
    if len(fitting) < 2:
        return next(iter(fitting), None)
    uses = Counter(recipe(entry) for entry in entries if entry.plugins.prior)
    return min(fitting, key=lambda e: (-uses[recipe(e)], e.label != name, len(e.label), e.id))


def _seeds(entries: Sequence[Entry]) -> list[int]:
    """The seeds that at least half of the entries declare, so that no minority can change them."""
    entries = [entry for entry in entries if not entry.outdated_by] or entries
    declared = Counter(seed for entry in entries for seed in entry.seeds)
    return sorted(seed for seed, count in declared.items() if 2 * count >= len(entries))


def _why_unranked(entry: Entry, seeds: Sequence[int]) -> str:
    statuses = {run.seed: run.status for run in entry.runs}
    failed = sum(status not in ("ok", "missing") for status in statuses.values())
    missing = sum(statuses.get(seed, "missing") == "missing" for seed in seeds)
    reasons = [flag for flag in entry.flags if flag in DISQUALIFYING_FLAGS]
    for count, what in ((failed, "failed"), (missing, "missing")):
        if count:
            reasons.append(f"{count} {'seed' if count == 1 else 'seeds'} {what}")
    if not reasons and len(seeds) < 2:
        return "one seed" if len(entry.seeds) == 1 else "too few seeds in common"
    return ", ".join(reasons)


def _usual(test_sets: Iterable[Any]) -> Any:
    """The commonest among those that entries have, and of equally common ones the longest."""
    uses = Counter(filter(None, test_sets))
    return max(uses, key=lambda each: (uses[each], len(each), each), default=None)


def unique_names(entries: Sequence[Entry], keeping: Collection[str] = ()) -> dict[str, str]:
    """By entry id, its label, extended by what sets it apart from others of the same label.

    The entries whose ids are in `keeping` keep their labels as they are. An outdated entry leaves
    its label to a current one.
    """
    by_label: dict[str, list[Entry]] = {}
    current = {entry.label for entry in entries if not entry.outdated_by}
    for entry in entries:
        is_superseded = entry.outdated_by and entry.label in current
        label = f"{entry.label} (numerics {entry.numerics})" if is_superseded else entry.label
        by_label.setdefault(label, []).append(entry)
    names = {}
    for label, namesakes in by_label.items():
        if len(namesakes) == 1:
            names[namesakes[0].id] = label
            continue
        settings = [_flat_settings(entry) for entry in namesakes]
        for entry, own in zip(namesakes, settings, strict=True):
            differing = [
                f"{key}={value}"
                for key, value in own.items()
                if any(other.get(key) != value for other in settings)
            ]
            detail = ", ".join(differing[:_MOST_SETTINGS_NAMED]) or entry.id
            names[entry.id] = label if entry.id in keeping else f"{label} ({detail})"
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} [{key}]" for key, name in names.items()}


def unusual_settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """By entry id, the settings that split no table but differ from those of most of its rivals."""
    budgets = {entry.id: _budget(entry) for entry in entries}
    notes: dict[str, list[str]] = {key: [] for key in budgets}
    for name in sorted({name for budget in budgets.values() for name in budget}):
        values = {key: budget[name] for key, budget in budgets.items() if name in budget}
        (usual, count), *_ = Counter(values.values()).most_common()
        for key, value in values.items():
            if value != usual or 2 * count <= len(values):
                notes[key].append(f"{name} = {value}")
    return notes


def _budget(entry: Entry) -> dict[str, str]:
    settings = entry.settings
    budget: dict[str, Any] = {"precision": settings.precision}
    if entry.plugins.pruner:
        budget["finetune.epochs"] = settings.finetune.epochs
    if entry.plugins.prior:
        budget["fit.layers"] = entry.fit_value("layers") or "all"
    elif "epochs" in entry.fit_keys:
        # The draws of an entry with a prior are among the terms of its table.
        budget["evaluate.samples"] = settings.evaluate.samples
    return {name: show(value) for name, value in budget.items()}


def _flat_settings(entry: Entry) -> dict[str, str]:
    flat: dict[str, Any] = {}
    for kind in ("prior", "method", "pruner"):
        if plugin := getattr(entry.plugins, kind):
            flat |= {kind: plugin.name, **plugin.options, f"{kind} version": plugin.version}
    flat |= {"sparsity": entry.sparsity}
    flat |= {f"fit.{key}": entry.fit_value(key) for key in entry.fit_keys}
    return {key: show(value) for key, value in flat.items()}
