"""Bringing a row of a run folder back, without its suite."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.sampling import with_sample
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.identity import is_code_of
from spinbench.contracts.model import Model
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Choice, PluginSource, Registry
from spinbench.contracts.task import DataInfo, Split, Task
from spinbench.data.batches import DeviceSplit
from spinbench.data.catalog import Catalog, SplitRef, split_id, split_refs
from spinbench.data.splits import limited, token_ids
from spinbench.errors import InputError
from spinbench.metrics.draws import SplitDraws
from spinbench.reporting.rows import as_tuned, resolve_row
from spinbench.runner.context import FittedRow, RowContext
from spinbench.runner.device import choose_device
from spinbench.runner.models import computes
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow, PluginRecord
from spinbench.store.records import FitResult, ScoreResult, SplitRecord, StageRecord
from spinbench.store.tensors import read_tensors
from spinbench.suite.flags import select
from spinbench.training.prediction import Predictor


class SavedRow:
    """A row as a run folder holds it. Plugins, weights and data are read only when asked for."""

    def __init__(
        self,
        run: RunFolder,
        listed: ListedRow,
        registry: Registry,
        catalog: Catalog,
        device: torch.device,
    ) -> None:
        self.run, self.listed, self.row = run, as_tuned(run, listed), resolve_row(run, listed)
        self._registry, self._catalog, self._wanted_device = registry, catalog, device

    @cached_property
    def device(self) -> torch.device:
        """A row of features, or a regression, may need float64, which MPS lacks."""
        if self._wanted_device.type != "mps":
            return self._wanted_device
        is_safe = self.info.is_image and self.info.kind != "regression"
        return self._wanted_device if is_safe else torch.device("cpu")

    @cached_property
    def info(self) -> DataInfo:
        return DataInfo(**dict(self._record.data))

    @cached_property
    def context(self) -> RowContext:
        """With the random streams of the stage that scored the row."""
        return RowContext(
            model=self._unchanged_model(),
            info=self.info,
            settings=self.listed.settings,
            noise_std=self._record.inputs.noise_std,
            catalog=self._catalog,
            find_split=self._checked_ref,
            device=self.device,
            stream=(self.listed.seed, "evaluate"),
        )

    @cached_property
    def task(self) -> Choice[Task]:
        return self._choice("task", self.listed.settings.task)

    @cached_property
    def trained_on(self) -> SplitRecord | None:
        """The record of its training split as it was then. It needs no data, and no task."""
        task, share = self.listed.settings.task, self.listed.settings.train_share
        name = split_id([task.model_dump(mode="json")], "train", self.listed.limit, share)
        return self.run.trained_on(name, self._record.inputs.data["train"])

    @property
    def class_names(self) -> list[str]:
        """As the folder recorded them, so no data are read. Classes without names have numbers."""
        record = self.trained_on
        if record and len(set(record.classes)) == self.info.outputs:
            return record.classes
        return [str(number) for number in range(self.info.outputs)]

    @property
    def label(self) -> str:
        return self.row.label

    @cached_property
    def parents(self) -> dict[str, str]:
        """The stages of the "dense" and the "pruned" network, where the fit was given them."""
        return self.run.parents_of(self.listed.fit)

    def parent(self, role: str) -> dict[str, dict[str, Tensor]]:
        folder = self.run.stage(self.parents[role])
        if folder.intact_record() is None:
            raise InputError(
                f"{folder.path}: its weights are damaged or gone. Run the suite again."
            )
        return read_tensors(folder.weights)[0]

    def parent_network(self, role: str) -> TaskNetwork:
        return self.context.stored_network(self.parent(role)["module"]).eval()

    def split(self, role: str, most: int | None = None) -> Split:
        """The rows that the run read, or `most` from all over them."""
        return limited(self.context.split(role), most)

    def draws_on(self, predictor: Predictor, split: Split) -> SplitDraws:
        return predictor.over([DeviceSplit(split, self.device)])[0]

    def outputs(self, predictor: Predictor, inputs: Any) -> Tensor:
        """Every draw's outputs at once, for a few inputs that have no targets."""
        rows = np.asarray(inputs)
        # Not float64, which some devices lack.
        unlabelled = Split(rows, np.zeros(len(rows), np.uint8))
        return predictor.outputs([DeviceSplit(unlabelled, self.device)])[0]

    def task_named(self, name: str, **options: Any) -> Task:
        chosen: Task = self._registry.choose("task", name, options, Place(name)).plugin
        return chosen

    def fitted(self) -> FittedRow:
        """A new copy each time, so the caller may change its module."""
        folder, settings = self.run.stage(self.listed.fit), self.listed.settings
        if folder.intact_record() is None:
            raise self._missing()
        method = self._unchanged("method", settings.method)
        prior = self._unchanged("prior", settings.prior) if settings.prior else None
        state = read_tensors(folder.weights)[0]["module"]
        return FittedRow.from_state(state, method, prior, settings.fit, self.context)

    @cached_property
    def _record(self) -> StageRecord:
        """Of the scoring or, before that has run, of the fit."""
        for name in (self.listed.evaluate, self.listed.fit):
            if record := self.run.stage(name).record():
                return record
        raise self._missing()

    @cached_property
    def _refs(self) -> dict[str, SplitRef]:
        settings = self.listed.settings
        ood = [self._choice("task", task) for task in settings.ood]
        task = self._choice("task", settings.task)
        return split_refs(task, ood, self.listed.limit, settings.train_share)

    def _checked_ref(self, role: str) -> SplitRef:
        """The split in a role, once it is known to hold the rows that the run read."""
        ref = self._refs[role]
        try:
            fingerprint = self._catalog.fingerprint(ref)
        except InputError as error:
            hint = "A run folder holds no paths: give the folder with the run's data as --data."
            raise InputError(f"{error}\n{hint}") from error
        if fingerprint != {**self.listed.data, **self._record.inputs.data}.get(role):
            raise InputError(
                f"{ref.task.name} ({ref.title}): is not the data that the run read. Give the "
                "run's --data."
            )
        return ref

    def _choice(self, kind: str, stored: PluginRecord) -> Choice[Any]:
        if stored.name not in self._registry.names(kind):
            raise InputError(
                f"{self.run.path}: needs the {kind} '{stored.name}'. Install it, or name its file: "
                'with --plugins, or in Python plugins=["my_plugin.py"].'
            )
        self._registry.set_built_in_aside(kind, stored.name)
        place = Place(str(self.run.path), kind)
        chosen = self._registry.choose(kind, stored.name, stored.options, place)
        return replace(chosen, stored_version=stored.version)

    def _unchanged(self, kind: str, stored: PluginRecord) -> Any:
        """The plugin, once its code is known to be what the row was made with."""
        plugin = self._choice(kind, stored).plugin
        if not is_code_of(type(plugin), stored.version):
            raise InputError(
                f"{self.run.path}: the {kind} '{stored.name}' has been edited since this run. "
                "Bring back its earlier code, or run the suite again. If it still computes the "
                f'same, say so in its class: version = "{stored.version.partition("+")[0]}".'
            )
        return plugin

    def _unchanged_model(self) -> Model:
        stored, result = self.listed.settings.model, self._record.result
        model: Model = self._unchanged("model", stored)
        fit = result.fit if isinstance(result, ScoreResult) else result
        outputs = fit.model_outputs if isinstance(fit, FitResult) else []
        if outputs and not computes(model, self.info, outputs):
            raise InputError(
                f"{self.run.path}: the model '{stored.name}' computes something else than in this "
                "run. Bring back its earlier code, or raise its version and run the suite again."
            )
        return model

    def _missing(self) -> InputError:
        reason = "its weights are damaged or gone" if self.row.ok else self.row.status
        return InputError(
            f"{self.run.path}: no network for '{self.row.label}' ({reason}). Run it again."
        )


def open_rows(
    run: RunFolder,
    rows: Iterable[ListedRow],
    data: Path | None = None,
    plugins: Iterable[PluginSource] = (),
    device: str = "cpu",
) -> list[SavedRow]:
    """They share their plugins, and the data that they read."""
    registry, chosen = Registry(plugins), choose_device(device)
    catalog = Catalog(data, recorded=run.fingerprints())
    return [SavedRow(run, row, registry, catalog, chosen) for row in rows]


def seeds_of_one_entry(run: RunFolder, only: Mapping[str, Any], source: str) -> list[ListedRow]:
    """The rows that `only` leaves. As in a suite, a sparsity that is left out means the maximum."""
    rows = select(run.rows(), ListedRow.selectors, only, source)
    if len({(row.prior, row.method) for row in rows}) == 1:
        rows = [row for row in rows if row.sparsity == "max"] or rows
    for key in ("benchmark", "label", "suite"):
        if len(values := list(dict.fromkeys(getattr(row, key) for row in rows))) > 1:
            example = (
                f"{key}={values[0]!r}" if source == "load" else f"{source} '{key}={values[0]}'"
            )
            raise InputError(
                f"{run.path}: has {len(values)} {key}s that match: {'; '.join(values)}. "
                f"Choose one, as in {example}."
            )
    return rows


def load_fit(
    run: RunFolder, wanted: Mapping[str, Any], plugins: Iterable[PluginSource]
) -> nn.Module:
    """The fitted module, on the CPU, of the one row that has the `wanted` values."""
    rows = seeds_of_one_entry(run, {key: [value] for key, value in wanted.items()}, "load")
    if len(rows) > 1:
        raise InputError(f"{run.path}: choose a seed among {[row.seed for row in rows]}.")
    (saved,) = open_rows(run, rows, plugins=plugins)
    fitted = saved.fitted()
    for network in fitted.module.modules():
        if isinstance(network, TaskNetwork) and saved.trained_on:
            network.feature_names = tuple(saved.trained_on.features)
            network.tokenize = (
                partial(token_ids, saved.context.model) if saved.info.is_text else None
            )
    return with_sample(fitted.module, fitted.method, fitted.draws_vary_in_statistics)
