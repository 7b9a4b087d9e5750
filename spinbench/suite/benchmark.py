"""Expanding one benchmark into experiments, with its levels merged in order of precedence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from spinbench.contracts.model import Model
from spinbench.contracts.options import Place
from spinbench.contracts.pruner import Pruner
from spinbench.contracts.registry import Choice, Registry, spell_options
from spinbench.contracts.settings import TABLES, AugmentSettings, GeneralSettings, Settings
from spinbench.contracts.task import Task
from spinbench.errors import InputError
from spinbench.suite.checkpoint import Checkpoint
from spinbench.suite.entries import (
    Sparsity,
    SuiteEntry,
    entry_grid_point,
    read_entries,
    row_label,
    series_label,
    variant_words,
)
from spinbench.suite.experiment import Declared, Experiment
from spinbench.suite.flags import SET_FLAG, find_file
from spinbench.suite.levels import (
    Level,
    check_level,
    last_value,
    merged_plugin,
    merged_table,
    plugin_table,
    split_name,
)
from spinbench.suite.protocols import DEFAULTS, FINETUNE_DECAY, PROTOCOLS

DEFAULT_LEVEL = Level(DEFAULTS, Place("the defaults"))
# A frozen backbone learns nothing from augmented rows, and would have to run again for each.
_UNAUGMENTED = Level({"augment": dict(AugmentSettings())}, Place("the defaults"))
_KEPT_STATISTICS = Level({"fit": {"batch_norm": "running"}}, Place("the defaults"))


class Benchmark:
    """A task and a model, with the entries that are compared on them.

    `written` are the levels of the suite file, weakest first, and `flags` those of the command
    line. `grid_point` is the combination of the benchmark's grid that `written` already sets.
    """

    def __init__(
        self,
        suite: str,
        folder: Path,
        written: Sequence[Level],
        flags: Sequence[Level],
        registry: Registry,
        grid_point: Mapping[str, Any],
    ) -> None:
        self._suite, self._written, self._flags, self._registry = suite, written, flags, registry
        self._grid_point = grid_point
        # Each value of the grid is a level, after the benchmark's own.
        self._place = written[-1 - len(grid_point)].place
        # Where the file names no task, as the blank suite does, the --set flags are the suite.
        self._defining_flags: list[Level] = []
        if not any("task" in level.values for level in written):
            self._defining_flags = [flag for flag in flags if flag.place == SET_FLAG]
        chosen = [DEFAULT_LEVEL, *written, *flags]
        self._protocol: str = last_value(chosen, "protocol")[0]
        self._task: Choice[Task] = registry.choose("task", *self._plugin(chosen, "task"))
        name, options, place = self._plugin(chosen, "model")
        options = {**self._task.plugin.model_options.get(name, {}), **options}
        self._model: Choice[Model] = registry.choose("model", name, options, place)
        self._recipes = [
            DEFAULT_LEVEL,
            Level(PROTOCOLS[self._protocol], Place(f"the protocol '{self._protocol}'")),
            self._recipe(self._task),
            self._recipe(self._model),
        ]
        is_frozen = _settings([*self._recipes, *written, *flags]).dense.freeze
        if self._model.plugin.is_pretrained and is_frozen:
            self._recipes.append(_UNAUGMENTED)
        self._levels = [*self._recipes, *written, *flags]
        self._ood = self._read_ood()
        self._checkpoint = self._find_checkpoint(folder)
        self._declared = Declared(
            self._task, tuple(last_value(self._levels, "seeds")[0]), _settings(self._recipes)
        )
        self.title = f"{self._task.title} / {self._model.title} / {self._protocol}"
        self.variant = variant_words(grid_point, _settings(self._levels).train_share)
        if self.variant:
            self.title += f" / {self.variant}"

    def experiments(self) -> list[Experiment]:
        """Ordered by seed, so that a run that is cut short has compared everything on some."""
        templates: dict[str, Experiment] = {}
        for method, prior in self._pairs():
            template = self._tuned_template(method, prior)
            if template.label in templates:
                advice = "Remove one, or give each its own label"
                if self._flags:
                    advice += ", or drop a flag that overrides its grid"
                (prior or method).place.fail(f"'{template.label}' is listed twice. {advice}.")
            templates[template.label] = template
        if not templates:
            self._place.fail('there is nothing to run. Add priors = ["gaussian"], or baselines.')
        return [t.for_seed(seed) for seed in self._declared.seeds for t in templates.values()]

    def _pairs(self) -> Iterator[tuple[SuiteEntry, SuiteEntry | None]]:
        """Each method with its prior, or with None for a baseline."""
        for baseline in self._entries("baselines", "method"):
            if baseline.choice.plugin.takes_prior:
                baseline.place.fail(f"'{baseline.choice.name}' needs a prior. Move it to methods.")
            yield baseline, None
        methods = self._entries("methods", "method")
        for prior in self._entries("priors", "prior"):
            own = prior.method is not None and read_entries(
                "method", prior.method, prior.place / "method", self._registry
            )
            if not (own or methods):
                last_value(self._levels, "methods")[1].fail("is empty. Remove it, or list one.")
            for method in own or methods:
                if not method.choice.plugin.takes_prior:
                    method.place.fail(f"'{method.choice.name}' takes no prior. Use baselines.")
                yield method, prior

    def _tuned_template(self, method: SuiteEntry, prior: SuiteEntry | None) -> Experiment:
        """A template, with one more in it for each candidate if the entries are tuned."""
        if not (method.candidates or (prior and prior.candidates)):
            return self._template(method, prior)
        pairs = product(method.candidates or [method], (prior and prior.candidates) or [prior])
        candidates = tuple(self._template(*pair) for pair in pairs)
        tune = {"method": method.tune, "prior": prior.tune if prior else {}}
        return replace(candidates[0], candidates=candidates, tune=tune)

    def _template(self, method: SuiteEntry, prior: SuiteEntry | None) -> Experiment:
        """The experiment of a method and a prior, before it is given a seed."""
        entries = [method, prior] if prior else [method]
        levels = self._entry_levels(entries, self._flags)
        settings = as_written = _settings(levels)
        if len(self._defining_flags) < len(self._flags):
            as_written = _settings(self._entry_levels(entries, self._defining_flags))
        networks = set(method.choice.plugin.needs(settings.fit))
        if prior and prior.choice.plugin.needs in ("dense", "pruned"):
            networks.add(prior.choice.plugin.needs)
        sparsity = _sparsity(entries, prunes="pruned" in networks)
        pruner = self._registry.choose("pruner", *self._plugin(levels, "pruner"))
        resolved = {
            "pruner": pruner.title,
            "pruner.name": pruner.name,
            **{f"pruner.{key}": value for key, value in pruner.plugin},
            **{f"fit.{key}": value for key, value in settings.fit},
        }
        return Experiment(
            suite=self._suite,
            benchmark=self.title,
            protocol=self._protocol,
            label=row_label(method, prior, sparsity, resolved),
            series=series_label(method, prior, sparsity, resolved),
            grid_point={**self._grid_point, **entry_grid_point(method, prior)},
            seed=0,
            task=self._task,
            ood=self._ood,
            model=self._model,
            method=method.choice,
            prior=prior.choice if prior else None,
            pruner=pruner,
            networks=frozenset(networks),
            sparsity=sparsity,
            settings=settings,
            as_written=as_written,
            checkpoint=self._checkpoint,
            declared=self._declared,
            followed_pruner=self._followed(pruner),
            tuned=" ".join(
                spell_options({k: v for e in entries for k, v in e.tuned_point.items()})
            ),
        )

    def _entry_levels(self, entries: Sequence[SuiteEntry], flags: Sequence[Level]) -> list[Level]:
        """All that sets an entry's values, weakest first. `entries` starts with the method's."""
        method, levels = entries[0], [*self._recipes]
        if method.choice.plugin.trains_like_dense:
            dense = dict(_settings([*self._recipes, *self._written, *flags]).dense)
            del dense["checkpoint"]
            levels.append(Level({"fit": dense}, method.place))
        levels.append(self._recipe(method.choice))
        written = [*self._written, *(entry.level for entry in entries), *flags]
        if self._model.plugin.is_pretrained and merged_table([*levels, *written], "fit").get(
            "layers"
        ):
            levels.append(_KEPT_STATISTICS)
        return [*levels, *written]

    def _followed(self, pruner: Choice[Pruner]) -> Choice[Pruner] | None:
        if pruner.plugin.follows_pruner is None:
            return None
        place = Place(f"the pruner '{pruner.name}'", "follows_pruner")
        followed = self._registry.choose("pruner", pruner.plugin.follows_pruner, {}, place)
        if followed.plugin.follows_pruner is not None:
            place.fail(f"'{followed.name}' itself follows another. Follow that one.")
        return followed

    def _entries(self, key: str, kind: str) -> list[SuiteEntry]:
        values, place = last_value(self._levels, key)
        return [
            entry
            for index, value in enumerate(values)
            for entry in read_entries(kind, value, place / index, self._registry)
        ]

    def _read_ood(self) -> tuple[Choice[Task], ...]:
        values, list_place = last_value(self._levels, "ood")
        tasks: list[Choice[Task]] = []
        for index, value in enumerate(values):
            place = list_place / index
            task = self._registry.choose(
                "task", *split_name(plugin_table(value, place), place), place
            )
            if task in (self._task, *tasks):
                place.fail(f"'{task.name}' is already in this benchmark. Name other data.")
            tasks.append(task)
        return tuple(tasks)

    def _find_checkpoint(self, folder: Path) -> Checkpoint | None:
        for level in reversed(self._levels):
            if (path := level.values.get("dense", {}).get("checkpoint")) is not None:
                place = level.place / "dense" / "checkpoint"
                return Checkpoint(find_file(path, folder, place), place) if path else None
        return None

    def _plugin(self, levels: Sequence[Level], key: str) -> tuple[str, dict[str, Any], Place]:
        found = merged_plugin(levels, key)
        if found is None:
            known = ", ".join(self._registry.names(key))
            self._place.fail(f'no {key} is given. Add {key} = "...", one of: {known}.')
        table, place = found
        return *split_name(table, place), place

    def _recipe(self, choice: Choice[Any]) -> Level:
        place = Place(f"the recipe of '{choice.name}'")
        try:
            recipe = choice.plugin.recipe(self._protocol)
        except InputError as error:
            self._place.fail(str(error))
        return check_level(recipe, place)


def _settings(levels: Sequence[Level]) -> Settings:
    """Every table merged. `[finetune]` starts from `[dense]`, but for the rates and the decay."""
    tables = {name: merged_table(levels, name) for name in TABLES}
    inherited = {key: value for key, value in tables["dense"].items() if key != "checkpoint"}
    inherited["final_lr"] = tables["finetune"]["lr"] / FINETUNE_DECAY
    tables["finetune"] = {**inherited, **tables["finetune"]}
    tables["prune"].setdefault("layers", tables["fit"].get("layers"))
    others = {
        k: v
        for level in levels
        for k, v in level.values.items()
        if k in GeneralSettings.model_fields
    }
    return Settings.model_validate({**tables, **others}, strict=False)


def _sparsity(entries: Sequence[SuiteEntry], prunes: bool) -> Sparsity | None:
    """The sparsity to prune to. Entries that prune nothing must not name one."""
    if prunes:
        named = [entry.sparsity for entry in entries if entry.sparsity is not None]
        return named[-1] if named else "max"
    for entry in entries:
        if entry.sparsity is not None or "pruner" in entry.level.values:
            key = "pruner" if entry.sparsity is None else "sparsity"
            (entry.place / key).fail(f"'{entries[-1].choice.name}' prunes nothing. Remove it.")
    return None
