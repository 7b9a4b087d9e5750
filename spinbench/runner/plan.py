"""Expanding experiments into a graph of stages, each keyed by all that its result depends on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from spinbench.contracts.options import Place
from spinbench.contracts.task import Task
from spinbench.data import shifts
from spinbench.data.catalog import SplitRef, splits_of
from spinbench.hashing import digest
from spinbench.store.graph import needs_first
from spinbench.suite.experiment import Experiment
from spinbench.suite.protocols import DEFAULTS
from spinbench.suite.suite import refuse_too_many

NUMERICS = 3
"""Rises with each correction that changes results. `board/rules.py` lists them."""

# Raise a kind's number with any change to the core that alters what it computes. Other rounding, or
# other random numbers from the same distribution, are no more than a change of device.
_STAGE_VERSIONS = {"dense": 1, "prune": 1, "search": 1, "fit": 1, "tune": 1, "evaluate": 3}
_TRAINED_UNDER = {"dense": "dense", "prune": "finetune", "fit": "fit"}


@dataclass(frozen=True, eq=False)
class Stage:
    """A piece of work that is stored on its own, such as one fit. Rows may share it."""

    kind: str
    title: str
    inputs: Mapping[str, Any]
    """What the key is the digest of."""
    experiment: Experiment
    """Any one of the experiments that share this stage."""
    splits: Mapping[str, SplitRef]
    parents: Mapping[str, "Stage"] = field(default_factory=dict)
    candidates: tuple["Stage", ...] = ()
    """For a search, the pruning steps that it runs until one fails to recover.

    For tuning, the fits that it chooses among.
    """

    @cached_property
    def key(self) -> str:
        return digest(self.inputs)

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.key[:24]}"

    @property
    def earlier(self) -> tuple["Stage", ...]:
        """All that it may need."""
        return (*self.parents.values(), *self.candidates)

    @property
    def table(self) -> str | None:
        """The table of settings that it trains under."""
        return _TRAINED_UNDER.get(self.kind)

    @property
    def epochs(self) -> int:
        """The most that it trains for."""
        return int(self.inputs.get(self.table, {}).get("epochs", 0)) if self.table else 0

    @property
    def passes(self) -> int:
        """Over the data, in each of its epochs."""
        return int(self.inputs.get(self.table, {}).get("passes", 1)) if self.table else 1


def with_ancestors(
    stages: Iterable[Stage], skip: Callable[[Stage], bool] = lambda _: False
) -> list[Stage]:
    """Each stage once, after all that it may need. What is skipped needs nothing."""
    return list(needs_first(stages, lambda stage: stage.earlier, skip))


class Planner:
    """Turns experiments into stages. Experiments that need the same stage get the same object.

    `fingerprints` are those of the splits that have been read, by the id of their SplitRef. A stage
    on other data gets a provisional key, and so is never found stored.
    """

    def __init__(
        self,
        fingerprints: Mapping[str, str],
        limit: int | None,
        metrics: list[str],
        short_titles: Mapping[str, str],
    ) -> None:
        self._fingerprints, self._limit, self._metrics = fingerprints, limit, metrics
        self._short_titles = short_titles
        self._stages: dict[str, Stage] = {}

    def evaluation(self, experiment: Experiment) -> Stage:
        """The last stage of an experiment, from which the others hang."""
        settings: dict[str, Any] = {
            "evaluate": experiment.settings.evaluate.model_dump(exclude={"batch_size"}),
            "ood": [task.title for task in experiment.ood],
            "metrics": self._metrics,
        }
        if experiment.settings.shifts:
            settings["shifts"] = {"names": experiment.settings.shifts, "version": shifts.VERSION}
        parents = {"fit": self._tune(experiment) if experiment.candidates else self.fit(experiment)}
        return self._stage("evaluate", f"score {experiment.label}", experiment, settings, parents)

    def _tune(self, experiment: Experiment) -> Stage:
        fits = sorted({*map(self.fit, experiment.candidates)}, key=lambda fit: fit.key)
        settings = {
            "candidates": [fit.key for fit in fits],
            "evaluate": experiment.settings.evaluate.model_dump(include={"samples", "average"}),
        }
        return self._stage("tune", f"tune {experiment.label}", experiment, settings, {}, (*fits,))

    def fit(self, experiment: Experiment) -> Stage:
        settings = {
            "method": experiment.method.in_keys,
            "prior": experiment.prior.in_keys if experiment.prior else None,
            "fit": experiment.settings.fit.model_dump(include=experiment.fit_keys),
        }
        parents = {
            name: self._dense(experiment) if name == "dense" else self._pruned(experiment)
            for name in sorted(experiment.networks)
        }
        title = f"fit {experiment.label}"
        if experiment.tuned:
            title += f" ({experiment.tuned})"
        return self._stage("fit", title, experiment, settings, parents)

    def _dense(self, experiment: Experiment) -> Stage:
        settings: dict[str, Any]
        if experiment.checkpoint:
            settings = {"checkpoint": experiment.checkpoint.sha256}
        elif (weights := experiment.task.plugin.generating_weights()) is not None:
            settings = {"true_weights": digest(weights.tolist())}
        else:
            settings = {"dense": experiment.settings.dense.model_dump(exclude={"checkpoint"})}
        return self._stage("dense", "dense network", experiment, settings, {})

    def _pruned(self, experiment: Experiment) -> Stage:
        target, prune = experiment.sparsity, experiment.settings.prune
        levels = prune.steps
        if isinstance(target, float):
            levels = [level for level in (*levels, target) if 0 < level <= target]
        chain = [self._dense(experiment)]
        for level in dict.fromkeys(levels):
            settings: dict[str, Any] = {
                "sparsity": level,
                "pruner": experiment.pruner.in_keys,
                "finetune": experiment.settings.finetune.model_dump(),
                "early_stop": prune.early_stop,
            }
            if prune.layers:
                settings["layers"] = prune.layers
            if experiment.settings.finetune.passes > 1:
                # With one pass, the stages that were validated once an epoch are still right.
                settings["validated"] = "each pass"
            parents, title = {"previous": chain[-1]}, f"prune to {100 * level:g} %"
            if (followed := experiment.followed_pruner) is not None:
                other = replace(experiment, pruner=followed, followed_pruner=None, sparsity=level)
                parents["reference"] = self._pruned(other)
            if experiment.pruner.title != DEFAULTS["pruner"]:
                title += f" ({experiment.pruner.title})"
            chain.append(self._stage("prune", title, experiment, settings, parents))
        if target != "max":
            return chain[-1]
        search = {"tolerance": prune.tolerance, "last_step": chain[-1].key}
        parents, steps = {"dense": chain[0]}, tuple(chain[1:])
        return self._stage("search", "maximum sparsity", experiment, search, parents, steps)

    def _stage(
        self,
        kind: str,
        title: str,
        experiment: Experiment,
        settings: Mapping[str, Any],
        parents: Mapping[str, Stage],
        candidates: tuple[Stage, ...] = (),
    ) -> Stage:
        splits = splits_of(experiment, self._limit)
        if kind != "evaluate":
            splits = {role: splits[role] for role in ("train", "validation")}
        inputs = {
            "kind": kind,
            "numerics": _STAGE_VERSIONS[kind],
            "precision": experiment.settings.precision,
            "seed": experiment.seed,
            "data": {role: self._fingerprint(ref) for role, ref in splits.items()},
            "model": experiment.model.in_keys,
            "inputs": experiment.settings.inputs.model_dump(),
            "augment": experiment.settings.augment.model_dump(),
            "parents": {role: parent.key for role, parent in parents.items()},
            **_task_facts(experiment.task.plugin),
            **settings,
        }
        title = f"{self._short_titles[experiment.benchmark]} seed {experiment.seed}: {title}"
        stage = Stage(kind, title, inputs, experiment, splits, parents, candidates)
        refuse_too_many(len(self._stages), Place(f"the suite '{experiment.suite}'"))
        return self._stages.setdefault(stage.key, stage)

    def _fingerprint(self, ref: SplitRef) -> str:
        return self._fingerprints.get(ref.id, f"unread {ref.id}")


def _task_facts(task: Task) -> dict[str, Any]:
    """What a task changes other than through its data. Most change nothing."""
    facts = {"unstandardized": task.keeps_own_units, "noise_std": task.known_noise_std()}
    return {name: value for name, value in facts.items() if value}
