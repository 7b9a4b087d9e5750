"""Which entries may be ranked together.

Entries share a table when they have the same *set-up* (data, network and protocol) and agree in the
*terms* of their fits (length, KL term, temperature and draws), as far as their methods have them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.hashing import digest


class Terms(NamedTuple):
    """The conditions of a fit. None means that a condition does not apply to the method."""

    epochs: int | str | None = None
    passes: int | str | None = None
    kl: str | None = None
    kl_weight: float | str | None = None
    temperature: float | str | None = None
    draws: int | None = None
    shortened: bool | None = None

    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def binding(self) -> dict[str, Any]:
        """Those that split tables. `shortened` only describes lengths that are terms already."""
        return self._replace(shortened=None).stated()


@dataclass
class Group:
    """The entries of one table, and the terms that they share."""

    key: str
    terms: Terms
    entries: list[Entry] = field(default_factory=list)
    _data_by_seed: dict[int, str] = field(default_factory=dict)

    def admits(self, entry: Entry, terms: Terms) -> bool:
        if any(value != getattr(self.terms, key) for key, value in terms.binding().items()):
            return False
        own = _data_by_seed(entry)
        return all(self._data_by_seed.get(seed, data) == data for seed, data in own.items())

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._data_by_seed |= _data_by_seed(entry)


def like_with_like(entries: Iterable[Entry]) -> list[Group]:
    """The groups of entries. One that lacks a term, as baselines do, joins every group it fits."""
    by_set_up: dict[str, list[Group]] = {}
    with_terms = [(entry, terms_of(entry)) for entry in entries]
    # Entries with the most terms found the groups, so that the others find them there.
    with_terms.sort(key=lambda pair: (-len(pair[1].stated()), pair[0].id))
    for entry, terms in with_terms:
        set_up = digest(set_up_of(entry))
        groups = by_set_up.setdefault(set_up, [])
        fitting = [group for group in groups if group.admits(entry, terms)]
        if not fitting:
            with_other_data = sum(group.terms == terms for group in groups)
            # Without a temperature of 1, so that tables keep their ids.
            stated = {k: v for k, v in terms.stated().items() if (k, v) != ("temperature", 1)}
            fitting = [Group(digest([set_up, stated, with_other_data]), terms)]
            groups += fitting
        for group in fitting:
            group.add(entry)
    return [group for groups in by_set_up.values() for group in groups]


def set_up_of(entry: Entry) -> dict[str, Any]:
    """What all the entries of a table have in common, by the name that a message gives it."""
    task, settings = entry.plugins.task, entry.settings
    return {
        # Absent at its default, so that tables keep their ids.
        **settings.model_dump(include={"train_share"}),
        "the task": task.name,
        "the data": [_scored(entry.data) if entry.data else task.options, entry.test_ratio > 0],
        "partial data": entry.partial,
        "the model": entry.plugins.model.model_dump(),
        "the protocol": entry.protocol,
        "evaluate.average": settings.evaluate.average,
        **{
            f"{table}.{key}": value
            for table in ("dense", "augment", "inputs")
            for key, value in getattr(settings, table).model_dump().items()
        },
    }


def terms_of(entry: Entry) -> Terms:
    epochs, passes = entry.fit_value("epochs"), entry.fit_value("passes")
    if passes is None and "batch_size" in entry.fit_keys:
        # Run folders of the first release knew no `passes`, and made one.
        passes = entry.settings.fit.passes
    if entry.plugins.prior is None:
        as_long_as_dense = (epochs, passes) == (
            entry.settings.dense.epochs,
            entry.settings.dense.passes,
        )
        if epochs is None or as_long_as_dense or entry.suite in (rules.CONTEST, rules.STANDARD):
            # Such a baseline is a yardstick for every way of fitting a prior on this set-up.
            return Terms()
    return Terms(
        epochs=epochs,
        passes=passes,
        kl=entry.fit_value("kl"),
        kl_weight=entry.fit_value("kl_weight"),
        temperature=_temperature(entry) if entry.plugins.prior else None,
        draws=entry.settings.evaluate.samples if entry.plugins.prior else None,
        shortened=entry.shortened if epochs else None,
    )


def why_apart(entry: Entry, other: Entry) -> list[str]:
    """What keeps two entries out of one table, each as a name with both values where they help."""
    ours, theirs = set_up_of(entry), set_up_of(other)
    own_terms, other_terms = terms_of(entry).binding(), terms_of(other).binding()
    for key in sorted(own_terms.keys() & other_terms.keys()):
        name = {"draws": "evaluate.samples", "temperature": key}.get(key, f"fit.{key}")
        ours[name], theirs[name] = own_terms[key], other_terms[key]
    reasons = []
    for name in {**ours, **theirs}:
        own, published = ours.get(name, "default"), theirs.get(name, "default")
        if own != published:
            is_short = not isinstance(own, dict | list)
            reasons.append(f"{name} ({own} here, {published} there)" if is_short else name)
    own_data, other_data = _data_by_seed(entry), _data_by_seed(other)
    if not reasons and any(other_data.get(seed, data) != data for seed, data in own_data.items()):
        return ["the data"]
    return reasons or ["the method"]


def _temperature(entry: Entry) -> float | str:
    """A colder posterior is another target, as the ELBO at a lower KL weight is."""
    method = entry.plugins.method
    if method.name != rules.TEMPERED_METHOD:
        return 1.0
    if "temperature" in entry.tune.get("method", {}):
        return "tuned"
    temperature = method.options.get("temperature", 1.0)
    return temperature if isinstance(temperature, float) else str(temperature)


def _scored(data: dict[str, str]) -> dict[str, str]:
    """The fingerprints of the data that the NLL depends on."""
    return {role: value for role, value in data.items() if not role.startswith("ood")}


def _data_by_seed(entry: Entry) -> dict[int, str]:
    if not entry.data_differ_by_seed:
        return {}
    return {run.seed: digest(_scored(run.data)) for run in entry.runs if run.data}
