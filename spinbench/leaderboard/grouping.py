"""Which entries may be ranked together."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from spinbench.hashing import digest
from spinbench.leaderboard.entry import Entry


@dataclass
class Group:
    """`terms` are the conditions of the fit that its entries share. None: nobody reads the key."""

    terms: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)
    _fingerprints: dict[int, str] = field(default_factory=dict)
    _dense: set[str] = field(default_factory=set)

    def admits(self, entry: Entry, terms: dict[str, Any]) -> bool:
        if any(value is not None and value != self.terms[key] for key, value in terms.items()):
            return False
        if any(self._fingerprints.get(s, value) != value for s, value in _by_seed(entry).items()):
            return False
        # A baseline with no fit belongs beside the entries whose dense network it is.
        return terms["epochs"] is not None or _dense_key(entry) in self._dense

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._fingerprints |= _by_seed(entry)
        self._dense.add(_dense_key(entry))


def like_with_like(entries: Iterable[Entry]) -> list[Group]:
    """A baseline that has no KL weight, or no fit, joins every table that it fits."""
    benchmarks: dict[str, list[Group]] = {}
    termed = [(entry, _terms(entry)) for entry in entries]
    termed.sort(key=lambda pair: (list(pair[1].values()).count(None), pair[0].id))
    for entry, terms in termed:
        groups = benchmarks.setdefault(_benchmark_key(entry), [])
        homes = [group for group in groups if group.admits(entry, terms)]
        if not homes:
            groups.append(Group(terms))
        for group in homes or groups[-1:]:
            group.add(entry)
    return [group for groups in benchmarks.values() for group in groups]


def _terms(entry: Entry) -> dict[str, Any]:
    terms = {key: entry.fit_value(key) for key in ("epochs", "passes", "kl", "kl_weight")}
    if "batch_size" in entry.fit_keys:
        # Run folders of the first release knew no `passes`, and made one.
        terms["passes"] = terms["passes"] or entry.settings.fit.passes
    return {**terms, "shortened": entry.shortened if terms["epochs"] else None}


def _benchmark_key(entry: Entry) -> str:
    """Augmentation, input size and the averaging of draws are as much the protocol as its name."""
    task, settings = entry.plugins.task, entry.settings
    return digest(
        [
            *(
                task.name,
                _scored(entry.data) if entry.data else task.options,
                entry.partial,
                entry.test_ratio > 0,
            ),
            *(entry.plugins.model.model_dump(), entry.protocol, settings.evaluate.average),
            *(settings.augment.model_dump(), settings.inputs.model_dump()),
        ]
    )


def _scored(data: dict[str, str]) -> dict[str, str]:
    """The NLL does not depend on the OOD sets."""
    return {role: value for role, value in data.items() if not role.startswith("ood")}


def _by_seed(entry: Entry) -> dict[int, str]:
    varying = entry.runs if entry.data_differ_by_seed else []
    return {run.seed: digest(_scored(run.data)) for run in varying if run.data}


def _dense_key(entry: Entry) -> str:
    return entry.settings.dense.model_dump_json()
