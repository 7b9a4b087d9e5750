"""The rows that a run folder lists, in its `run.json`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from spinbench.contracts.settings import Settings
from spinbench.store.records import Record


class PluginRecord(Record):
    """A plugin by name, with all its options and the version of its code."""

    name: str
    options: dict[str, Any]
    version: str


class RowSettings(Settings):
    """Every value that a row uses: the tables of settings, and its plugins."""

    task: PluginRecord
    ood: list[PluginRecord]
    model: PluginRecord
    method: PluginRecord
    prior: PluginRecord | None
    pruner: PluginRecord | None


class Declaration(Record):
    """A row's benchmark as a whole, which a leaderboard holds the row against."""

    task: PluginRecord
    """Before it is made any one seed's."""
    seeds: list[int]
    fit_keys: list[str]
    """The `[fit]` keys that the method reads."""
    fit_epochs: int
    dense_epochs: int
    """Both as the protocol and the plugins' recipes have them."""
    fit_passes: int | None = None
    dense_passes: int | None = None
    """Likewise. None in the folders of the first release."""


class Candidate(Record):
    """One of the fits that tuning chooses among."""

    tuned: str
    """Its values of the tuned keys, as text."""
    settings: RowSettings


class ListedRow(Record):
    """One entry and seed of a suite: what it is, and which stages hold its results."""

    suite: str
    benchmark: str
    task: str
    model: str
    protocol: str
    method: str
    prior: str | None
    label: str
    sparsity: float | Literal["max"] | None
    """As it was asked for."""
    seed: int
    partial: bool
    shortened: bool
    """True if the command line cut its training below what the suite says."""
    data_dependent: bool | None
    limit: int | None
    settings: RowSettings
    fit: str
    """The name of its fit stage or, if it is tuned, of its tune stage."""
    evaluate: str
    data: dict[str, str | None]
    """Its splits' fingerprints by role, as far as they have been read."""
    declared: Declaration
    numerics: int = 1
    """The version of spinbench's numerics under which its stages were planned."""
    test_ratio: float | None = None
    """Test rows over training rows, where the seeds' splits overlap."""
    tune: dict[str, dict[str, list[Any]]] = {}
    candidates: dict[str, Candidate] = {}
    """By the name of the fit stage."""
    grid_point: dict[str, Any] = {}
    """By dotted key, its values from the suite's grids."""
    series: str = ""
    """With a `grid_point`: the label without those values, which one curve's points share."""

    @property
    def is_trial(self) -> bool:
        return self.shortened or self.limit is not None

    def selectors(self) -> dict[str, Any]:
        """What `--only` and `load` choose rows by."""
        names = ("suite", "benchmark", "task", "model", "method", "prior", "label", "sparsity")
        named = {name: getattr(self, name) for name in (*names, "seed")}
        return {
            **named,
            "task_options": self.settings.task.options,
            "grid_point": self.grid_point,
            "train_share": self.settings.train_share,
        }


@dataclass(frozen=True)
class Listing:
    """All of `run.json`."""

    rows: list[ListedRow] = field(default_factory=list)
    set_aside: list[ListedRow] = field(default_factory=list)
    """Rows whose place a trial has taken. They are in no results, but `clean` spares them."""
