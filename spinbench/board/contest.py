"""The contest: each entry's gain over the reference, and the verdict that follows.

A verdict rests on one entry and its reference alone, never on who else has entered.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.folder import read_entry
from spinbench.errors import enumerated
from spinbench.hashing import digest
from spinbench.reporting.formats import TextTable
from spinbench.reporting.lineup import grouped
from spinbench.reporting.statistics import Estimate
from spinbench.suite.document import shipped

_BENCHMARKS = len(rules.CONTEST_TASKS)


@dataclass(frozen=True)
class Gain:
    """The reference's test NLL less an entry's, in nats a row, with its 95 % t interval."""

    by_seed: tuple[float, ...]
    unconverged: int
    """How many of the fits that it rests on have not converged."""

    @classmethod
    def between(cls, entry: Entry, reference: Entry) -> Self:
        pairs = zip(entry.runs, reference.runs, strict=True)
        flags = [one.flags_of_seed(run) for one in (entry, reference) for run in one.runs]
        by_seed = tuple(theirs.metrics["nll"] - own.metrics["nll"] for own, theirs in pairs)
        return cls(by_seed, sum("unconverged" in each for each in flags))

    @cached_property
    def mean(self) -> float:
        return Estimate.of(self.by_seed).mean

    @cached_property
    def margin(self) -> float:
        return Estimate.of(self.by_seed).margin or 0.0

    @property
    def verdict(self) -> str:
        if self.unconverged:
            return "unconverged"
        if abs(self.mean) + self.margin <= rules.EQUIVALENT_GAIN:
            return "equivalent"
        if abs(self.mean) > self.margin:
            return "better" if self.mean > 0 else "worse"
        return "unresolved"

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ±{self.margin:.3f}"


@dataclass(frozen=True)
class Contender:
    """A prior or a baseline, beside the reference under one method."""

    method: str
    entries: dict[str, Entry]
    gains: dict[str, Gain]
    """Both by benchmark. A gain needs all the seeds, and the contest's own settings."""
    lacks: list[str]

    @property
    def example(self) -> Entry:
        return next(iter(self.entries.values()))

    @property
    def label(self) -> str:
        return self.example.label.removeprefix(f"{self.method}: ")

    @property
    def is_baseline(self) -> bool:
        return self.example.plugins.prior is None or _is_tuned_reference(self.example)

    @property
    def is_reference(self) -> bool:
        return _is_reference(self.example)

    @cached_property
    def overall(self) -> Gain | None:
        """From each seed's mean over the benchmarks."""
        if len(self.gains) < _BENCHMARKS:
            return None
        by_seed = np.mean([self.gains[name].by_seed for name in rules.CONTEST_TASKS], axis=0)
        return Gain((*by_seed.tolist(),), sum(gain.unconverged for gain in self.gains.values()))

    def record(self) -> dict[str, Any]:
        """Its object in `verdicts.json`."""
        record: dict[str, Any] = {"label": self.label, "method": self.method}
        for suffix, gain in [("", self.overall), *((f"/{k}", g) for k, g in self.gains.items())]:
            if gain:
                found = {"gain": gain.mean, "margin": gain.margin, "verdict": gain.verdict}
                record |= {key + suffix: value for key, value in found.items()}
        return record | {"baseline": self.is_baseline}


def contenders(entries: Iterable[Entry]) -> list[Contender]:
    """Those of the contest's suite, method by method, from the largest gain.

    The reference that ships is used wherever there is one, so that a verdict is the same anywhere.
    """
    entered = [entry for entry in entries if entry.suite == rules.CONTEST]
    references: dict[tuple[str, str], Entry] = {}
    for entry in (*sorted(entered, key=lambda e: e.id), *shipped_references()) if entered else ():
        if _is_reference(entry) and not any(_lacks(entry, None)):
            references[entry.plugins.method.name, _benchmark(entry)] = entry
    found = []
    for own in grouped(sorted(entered, key=lambda entry: entry.id), _identity):
        method = own[0].plugins.method.name
        for under in [method] if own[0].plugins.prior else rules.CONTEST_METHODS:
            found.append(_contender(under, own, references))
    order = [*rules.CONTEST_METHODS, *(one.method for one in found)]
    return sorted(
        found,
        key=lambda c: (order.index(c.method), -c.overall.mean if c.overall else np.inf, c.label),
    )


def handicap(found: Sequence[Contender]) -> float | None:
    """The overall gain of mean field's reference over the exact one, if both are there."""
    references = {one.method: one.entries for one in found if one.is_reference and one.overall}
    if references.keys() != rules.CONTEST_METHODS.keys():
        return None
    exact, mean_field = (references[method] for method in rules.CONTEST_METHODS)
    return float(np.mean([Gain.between(mean_field[name], exact[name]).mean for name in exact]))


def _contender(
    method: str, entries: Sequence[Entry], references: dict[tuple[str, str], Entry]
) -> Contender:
    # Of two runs of the same chains, the one that could go on for longer stands.
    by_benchmark = {_benchmark(entry): entry for entry in sorted(entries, key=_budget)}
    gains, lacks = {}, []
    for name, entry in by_benchmark.items():
        reference = references.get((method, name))
        if own := list(_lacks(entry, reference)):
            lacks += own
        elif reference is None:
            lacks.append("has no reference to pair with")
        else:
            gains[name] = Gain.between(entry, reference)
    if (count := len(by_benchmark.keys() & rules.CONTEST_TASKS)) < _BENCHMARKS:
        lacks.append(f"has {count} of the contest's {_BENCHMARKS} benchmarks")
    ordered = {name: gains[name] for name in rules.CONTEST_TASKS if name in gains}
    return Contender(method, by_benchmark, ordered, list(dict.fromkeys(lacks)))


def _lacks(entry: Entry, reference: Entry | None) -> Iterator[str]:
    """Why an entry gets no gain."""
    if entry.seeds != list(range(rules.CONTEST_SEEDS)) or len(entry.finished) < len(entry.seeds):
        done = sum(run.seed < rules.CONTEST_SEEDS for run in entry.finished)
        if done == rules.CONTEST_SEEDS:
            yield "has other seeds than the contest"
        else:
            yield f"has {done} of the contest's {rules.CONTEST_SEEDS} seeds"
    if _benchmark(entry) not in rules.CONTEST_TASKS or entry.partial:
        yield "has other data than the contest"
    elif reference and any(
        r.data not in [each.data for each in reference.runs] for r in entry.finished
    ):
        yield "has read other data than the reference"
    pins = rules.CONTEST_CONDITIONS.get(entry.plugins.method.name, ("", ""))
    if digest_of_conditions(entry) != pins[_benchmark(entry) in rules.CONTEST_CLASSIFICATIONS]:
        ours, theirs = _conditions(entry), _conditions(reference) if reference else {}
        differing = [k for k in {**ours, **theirs} if ours.get(k) != theirs.get(k)]
        named = f" ({enumerated(differing, 4)})" if reference and entry.plugins.prior else ""
        yield f"has other settings than the contest{named}"
    if entry.plugins.prior and not (entry.settings.fit.learn_scale or _is_tuned_reference(entry)):
        yield "does not learn its scale"
    if entry.outdated_by:
        yield "is outdated"


def digest_of_conditions(entry: Entry) -> str:
    return digest(_conditions(entry))[:12]


def _conditions(entry: Entry) -> dict[str, Any]:
    """By dotted key, the settings that all entries under a method share on such a benchmark."""
    plugins, settings = entry.plugins, entry.settings.model_dump(mode="json")
    read = {key: entry.fit_value(key) for key in settings["fit"] if key in entry.fit_keys}
    tables = {
        "model": {"name": plugins.model.name, **plugins.model.options},
        "method": {**plugins.method.options, **entry.tune.get("method", {})},
        "fit": {key: value for key, value in read.items() if key != "learn_scale"},
        **{name: settings[name] for name in ("dense", "inputs", "augment", "evaluate")},
    }
    flat = {f"{name}.{key}": v for name, table in tables.items() for key, v in table.items()}
    del flat["evaluate.batch_size"]
    flat.pop(f"method.{rules.CONTEST_BUDGET}", None)
    general = {key: settings.get(key) for key in ("precision", "train_share")}
    if _benchmark(entry) in rules.CONTEST_CLASSIFICATIONS:
        flat = _without_noise(flat)
    return {**flat, **general, "protocol": entry.protocol}


def _budget(entry: Entry) -> int:
    budget = entry.plugins.method.options.get(rules.CONTEST_BUDGET)
    return budget if isinstance(budget, int) else 0


def _without_noise(conditions: dict[str, Any]) -> dict[str, Any]:
    return {key: v for key, v in conditions.items() if not key.endswith((".noise", ".noise_rows"))}


def _benchmark(entry: Entry) -> str:
    """Its name in the contest, if it is one of the contest's."""
    task = {"name": entry.plugins.task.name, **entry.plugins.task.options}
    pinned = rules.CONTEST_TASKS.items()
    known = (name for name, own in pinned if task == own | {"disjoint_seeds": rules.CONTEST_SEEDS})
    return next(known, entry.benchmark)


def _identity(entry: Entry) -> str:
    """What an entrant's entries have in common."""
    plugins = entry.plugins.model_dump(exclude={"task": True, "ood": True, "method": {"options"}})
    conditions = _without_noise(_conditions(entry))
    return digest([entry.label, plugins, entry.tune, entry.sparsity, conditions])


def _is_reference(entry: Entry) -> bool:
    prior = entry.plugins.prior
    is_named = prior and entry.label.removeprefix(f"{entry.plugins.method.name}: ") == prior.name
    return bool(
        prior and is_named and {"name": prior.name, **prior.options} == rules.CONTEST_REFERENCE
    )


def _is_tuned_reference(entry: Entry) -> bool:
    is_same = entry.plugins.prior and entry.plugins.prior.name == rules.CONTEST_REFERENCE["name"]
    return bool(is_same) and entry.candidates > 1


@cache
def shipped_references() -> tuple[Entry, ...]:
    files = sorted(shipped("leaderboard").rglob(f"*{rules.CONTEST_REFERENCE['name']}*.json"))
    return tuple(e for e in map(read_entry, files) if e.suite == rules.CONTEST and _is_reference(e))


def verdict_tables(found: Sequence[Contender]) -> list[TextTable]:
    """For each method, a line for each contender and benchmark, and then one for its verdict."""
    tables = []
    for alike in grouped((one for one in found if not one.is_reference), lambda one: one.method):
        gains = [(c, name, gain) for c in alike for name, gain in c.gains.items()]
        gains += [(c, "overall", c.overall) for c in alike if c.overall]
        body = [[one.label, name, str(gain), gain.verdict] for one, name, gain in gains]
        notes = [f"No verdict on {c.label}: it {', and '.join(c.lacks)}." for c in alike if c.lacks]
        if any(gain.unconverged for _, _, gain in gains):
            notes.append(
                "You may run an unconverged benchmark again with a higher "
                f"`{rules.CONTEST_BUDGET}` for hmc. The longer run then counts."
            )
        title = (
            f"The contest under {alike[0].method}: nats a row gained over the Gaussian prior, "
            "± the half-width of the 95 % interval"
        )
        tables.append(TextTable(title, ["entry", "benchmark", "gain", "verdict"], body, notes))
    return tables
