"""Experiments: what a suite expands to, one for each row of the results."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spinbench.contracts.method import Method
from spinbench.contracts.model import Model
from spinbench.contracts.prior import Prior
from spinbench.contracts.pruner import Pruner
from spinbench.contracts.registry import Choice
from spinbench.contracts.settings import FitSettings, Settings
from spinbench.contracts.task import Task
from spinbench.suite.checkpoint import Checkpoint
from spinbench.suite.entries import Sparsity


@dataclass(frozen=True)
class Declared:
    """What a benchmark declares for all its rows. A leaderboard checks each row against it."""

    task: Choice[Task]
    """As it was written. An experiment's own task may differ by seed."""
    seeds: tuple[int, ...]
    recipe: Settings
    """The settings before the suite changed any."""


@dataclass(frozen=True)
class Experiment:
    """One entry of one benchmark for one seed, with every setting resolved."""

    suite: str
    benchmark: str
    protocol: str
    label: str
    seed: int
    task: Choice[Task]
    ood: tuple[Choice[Task], ...]
    model: Choice[Model]
    method: Choice[Method]
    prior: Choice[Prior] | None
    pruner: Choice[Pruner]
    networks: frozenset[str]
    """The trained networks that the fit starts from: "dense", "pruned", both or neither."""
    sparsity: Sparsity | None
    settings: Settings
    checkpoint: Checkpoint | None
    declared: Declared
    followed_pruner: Choice[Pruner] | None = None
    """The pruner whose search this one's `follows_pruner` names."""
    candidates: tuple["Experiment", ...] = ()
    """What `tune` chooses among. The other fields are then those of the first."""
    tune: Mapping[str, Mapping[str, list[Any]]] | None = None
    """The `tune` tables of the method and of the prior."""
    tuned: str = ""
    """For a candidate, its values of the tuned keys."""
    as_written: Settings | None = None
    """The settings without the command line's changes, which tell a shortened trial."""
    grid_point: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key, its values from the grids of its benchmark and of its entries."""
    series: str = ""
    """The label without the values of `grid_point`, which the points of one curve share."""

    @property
    def fit_keys(self) -> set[str]:
        """The `[fit]` keys that its result depends on. The core itself reads `learn_scale`."""
        reads = self.method.plugin.reads
        keys = {*(FitSettings.model_fields if reads is None else reads)} - {"learn_scale"}
        learns = self.prior and not self.prior.plugin.needs and self.settings.fit.learn_scale
        return keys | {"learn_scale"} if learns else keys

    def for_seed(self, seed: int) -> "Experiment":
        task = Choice(self.task.name, self.task.plugin.for_seed(seed))
        candidates = tuple(candidate.for_seed(seed) for candidate in self.candidates)
        return replace(self, seed=seed, task=task, candidates=candidates)

    def without_noise(self) -> "Experiment":
        """With `noise`, which only a regression reads, at its default in every table."""
        tables = {name: getattr(self.settings, name) for name in ("dense", "finetune", "fit")}
        changed = {
            name: table.model_copy(update={"noise": "training"})
            for name, table in tables.items()
            if table.noise != "training"
        }
        candidates = tuple(candidate.without_noise() for candidate in self.candidates)
        if not changed and not candidates:
            return self
        settings = self.settings.model_copy(update=changed)
        return replace(self, settings=settings, candidates=candidates)

    def identity(self) -> dict[str, Any]:
        """What a result is known by. `sparsity` is the one asked for, so it may be "max"."""
        varies = any(candidate.sparsity != self.sparsity for candidate in self.candidates)
        return {
            "suite": self.suite,
            "benchmark": self.benchmark,
            "task": self.task.name,
            "model": self.model.name,
            "protocol": self.protocol,
            "method": self.method.name,
            "prior": self.prior.name if self.prior else None,
            "label": self.label,
            "sparsity": None if varies else self.sparsity,
            "seed": self.seed,
        }

    def selectable(self) -> dict[str, Any]:
        """What `--only` can choose it by."""
        return {
            **self.identity(),
            "task_options": dict(self.task.plugin),
            "grid_point": self.grid_point,
            "train_share": self.settings.train_share,
        }

    def describe(self) -> dict[str, Any]:
        """Every value used, with defaults filled in."""
        return {
            "task": self.task.describe(),
            "ood": [task.describe() for task in self.ood],
            "model": self.model.describe(),
            "method": self.method.describe(),
            "prior": self.prior.describe() if self.prior else None,
            "pruner": self.pruner.describe() if "pruned" in self.networks else None,
            **self.settings.model_dump(mode="json"),
        }
