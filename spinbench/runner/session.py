"""A suite and a run folder: checking the data, and planning what is left to do."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from spinbench.contracts.options import Place
from spinbench.contracts.registry import PluginSource
from spinbench.contracts.task import DataInfo
from spinbench.data.catalog import Catalog, data_root, splits_of
from spinbench.errors import InputError, refusing_exit
from spinbench.reporting.rows import Row, resolve_row
from spinbench.runner.listing import list_row, merge_rows
from spinbench.runner.models import operations_per_row
from spinbench.runner.plan import Planner, Stage, with_ancestors
from spinbench.runner.preflight import (
    check_memory,
    check_method,
    check_model,
    check_settings,
    check_texts,
)
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.store.records import PlannedStage, ScoreResult, SplitRecord
from spinbench.suite.experiment import Experiment
from spinbench.suite.suite import load_suite

_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class Request:
    """A suite, and the flags of the command that change what is computed or where it is kept."""

    suite: str | Path | Mapping[str, Any]
    out: str | Path | None = None
    data: str | Path | None = None
    only: Mapping[str, Any] | None = None
    assignments: Mapping[str, Any] | None = None
    epochs: int | None = None
    limit: int | None = None
    plugins: tuple[PluginSource, ...] = ()
    document: Mapping[str, Any] | None = None
    """The suite as it was read, so that editing the file changes no job that is queued."""
    splits: Mapping[str, SplitRecord] | None = None
    """What `prepare` found, which every other process holds its own data against."""

    @property
    def is_portable(self) -> bool:
        """Whether another process can load the plugins. It cannot load a notebook's classes."""
        return all(isinstance(plugin, str | Path) for plugin in self.plugins)

    def require_portable(self) -> None:
        if not self.is_portable:
            raise InputError(
                "This run needs another process, which cannot load plugins that were given as "
                "classes: put them in a file, and give its path."
            )


class Session:
    """One command's view of a suite and its run folder.

    Making one reads no data and writes nothing. A run then calls `prepare` and `begin`, inside
    `with session.running()`.
    """

    @refusing_exit()
    def __init__(self, request: Request) -> None:
        self.suite = load_suite(
            request.suite,
            assignments=request.assignments,
            epochs=request.epochs,
            only=request.only,
            document=request.document,
            plugins=request.plugins,
        )
        if request.limit is not None and request.limit < 2:
            raise InputError(f"--limit: must be at least 2 rows, not {request.limit}.")
        out = Path(request.out).expanduser() if request.out else self.suite.default_out
        self.folder, self._request = RunFolder(out), request
        self.catalog = Catalog(
            data_root(request.data), self.suite.path.parent, self.folder.fingerprints()
        )
        self._splits = dict(request.splits or self.folder.splits())
        self._claim = ExitStack()
        self._by_name: dict[str, Stage] = {}
        self._operations: dict[tuple[str, DataInfo], int | None] = {}
        self._replan()

    @contextmanager
    def running(self) -> Iterator[None]:
        """The span of a run, for which `begin` protects its stages from `clean`."""
        with self._claim, refusing_exit():
            yield
            # Another command, under other settings, may have displaced these rows meanwhile.
            self._list_rows()

    def settled_request(self) -> Request:
        """After `prepare`: the request, with nothing left that another process could see change."""
        root = data_root(self._request.data)
        return replace(
            self._request,
            suite=self.suite.path.absolute(),
            out=self.folder.path.absolute(),
            data=root and root.absolute(),
            document=self.suite.document,
            splits=self._splits,
        )

    @refusing_exit()
    def prepare(self) -> list[SplitRecord]:
        """Read and check the data of the selection, and record each split."""
        read: dict[str, SplitRecord] = {}
        benchmarks: dict[tuple[str, str], list[Experiment]] = {}
        for experiment in self.suite.selected:
            key = experiment.benchmark, experiment.task.title
            benchmarks.setdefault(key, []).append(experiment)
        for experiments in benchmarks.values():
            check_memory(experiments[0], *self._training_data(experiments[0]))
            for ref in splits_of(experiments[0], self._request.limit).values():
                if ref.id not in read:
                    read[ref.id] = self.catalog.summary(ref)
                    self._splits[ref.id] = read[ref.id]
            self._replan()
            self._check(list(map(self._for_its_data, experiments)))
        self.folder.create()
        self.folder.update_splits(read)
        return list(read.values())

    @cached_property
    def evaluations(self) -> list[Stage]:
        """The last stage of each selected row."""
        return [self._planner.evaluation(self._for_its_data(each)) for each in self.suite.selected]

    def info(self, stage: Stage) -> DataInfo:
        return self.catalog.info(stage.splits["train"], stage.experiment.settings.inputs)

    def operations(self, stage: Stage, info: DataInfo | None = None) -> int | None:
        """Of the stage's model on one row. Given their `info`, the data are not read."""
        model, info = stage.experiment.model, info or self.info(stage)
        if (model.title, info) not in self._operations:
            self._operations[model.title, info] = operations_per_row(model.plugin, info)
        return self._operations[model.title, info]

    def stage_named(self, name: str) -> Stage:
        """The stage of this process's plan that another process has named."""
        if name not in self._by_name:
            self._by_name = {stage.name: stage for stage in with_ancestors(self.evaluations)}
        if name not in self._by_name:
            raise InputError(
                f"{self.suite.path}: a plugin or a checkpoint has changed since the command "
                "began. Repeat the command."
            )
        return self._by_name[name]

    def is_stored(self, stage: Stage) -> bool:
        folder = self.folder.stage(stage.name)
        return folder.record() is not None and not folder.is_freed()

    def outstanding(self, check_weights: bool = False) -> list[Stage]:
        """The stages that a run may have to execute, in order. It changes nothing.

        `check_weights` also finds damaged stages, as `begin` does, by reading every stored weight.
        """
        planned = with_ancestors(self.evaluations) if check_weights else []
        damaged = [stage for stage in planned if self.folder.stage(stage.name).is_damaged()]
        return self._outstanding(self.evaluations, damaged)

    def begin(self) -> list[Stage]:
        """After `prepare`, list the rows in the folder. Returns the stages to bring about."""
        stages = with_ancestors(self.evaluations)
        # First, so that nothing which is found stored below can be deleted afterwards.
        self._claim.enter_context(self.folder.claiming(stage.name for stage in stages))
        self.folder.update_graph({stage.name: _planned(stage) for stage in stages})
        read = {stage.splits["train"].id for stage in self.evaluations} & self._splits.keys()
        self.folder.keep_as_trained_on({name: self._splits[name] for name in read})
        self._list_rows()
        damaged = [stage for stage in stages if self._discard_if_damaged(stage)]
        if damaged:
            _log.warning("Damaged, and made again: %s.", ", ".join(s.name for s in damaged))
        for evaluation in self.evaluations:
            # A row whose fit has to be made again is scored again, so that the two agree.
            if not all(map(self.is_stored, self._scored_from(evaluation))):
                with (folder := self.folder.stage(evaluation.name)).lock():
                    folder.begin()
        return [stage for stage in (*damaged, *self.evaluations) if not self.is_stored(stage)]

    def forget_failures(self, goals: Iterable[Stage]) -> None:
        """Of what is about to be tried again, so that it shows as waiting."""
        for stage in with_ancestors(goals, skip=self.is_stored):
            self.folder.stage(stage.name).forget_failure()

    def rows(self) -> list[Row]:
        return [resolve_row(self.folder, self._listed(each)) for each in self.suite.selected]

    def _replan(self) -> None:
        hooks = self.suite.registry.metrics_versions()
        fingerprints = {name: split.fingerprint for name, split in self._splits.items()}
        self._planner = Planner(fingerprints, self._request.limit, hooks, self.suite.short_titles)
        self._listed_rows: dict[tuple[str, str, int], ListedRow] = {}
        self._by_name = {}
        vars(self).pop("evaluations", None)

    def _listed(self, experiment: Experiment) -> ListedRow:
        key, limit = (experiment.benchmark, experiment.label, experiment.seed), self._request.limit
        if key not in self._listed_rows:
            experiment = self._for_its_data(experiment)
            self._listed_rows[key] = list_row(experiment, self._planner, self._splits, limit)
        return self._listed_rows[key]

    def _for_its_data(self, experiment: Experiment) -> Experiment:
        """A table's kind is known once it is read. Classes have no noise to enter their keys."""
        train = self._splits.get(splits_of(experiment, self._request.limit)["train"].id)
        return experiment.without_noise() if train and train.classes else experiment

    def _list_rows(self) -> None:
        rows = list(map(self._listed, self.suite.experiments))
        selected = {stage.name for stage in self.evaluations}
        self.folder.update_listing(lambda earlier: merge_rows(self.folder, earlier, rows, selected))

    def _outstanding(self, evaluations: list[Stage], damaged: Iterable[Stage] = ()) -> list[Stage]:
        again = dict.fromkeys(damaged)
        for evaluation in evaluations:
            sources = self._scored_from(evaluation)
            if lost := [s for s in sources if s in again or not self.is_stored(s)]:
                again |= dict.fromkeys([*lost, evaluation])
        return with_ancestors(
            [*again, *evaluations], skip=lambda stage: stage not in again and self.is_stored(stage)
        )

    def _scored_from(self, evaluation: Stage) -> list[Stage]:
        """The fit, or the tuning and its choice, that a finished evaluation rests on."""
        record, fit = self.folder.stage(evaluation.name).record(), evaluation.parents["fit"]
        if record is None:
            return []
        chosen = record.result_as(ScoreResult).chosen
        return [fit, *(candidate for candidate in fit.candidates if candidate.name == chosen)]

    def _discard_if_damaged(self, stage: Stage) -> bool:
        folder = self.folder.stage(stage.name)
        if not folder.is_damaged():
            return False
        with folder.lock():
            # Another command may have been making it again.
            if damaged := folder.is_damaged():
                folder.begin()
        return damaged

    def _training_data(self, experiment: Experiment) -> tuple[DataInfo, int, Place]:
        """Their form, their number of rows, and the benchmark's place for messages."""
        train = splits_of(experiment, self._request.limit)["train"]
        info = self.catalog.info(train, experiment.settings.inputs)
        place = Place(str(self.suite.path), experiment.benchmark)
        return info, len(self.catalog.get(train).inputs), place

    def _check(self, experiments: list[Experiment]) -> None:
        """One benchmark's experiments, which share their data and their model."""
        first = experiments[0]
        info, rows, place = self._training_data(first)
        needed = self._outstanding(list(map(self._planner.evaluation, experiments)))
        trains_dense = any(
            stage.kind == "dense" or stage.experiment.method.plugin.trains_like_dense
            for stage in needed
        )
        entries = {
            (candidate.label, candidate.tuned): candidate
            for experiment in experiments
            for candidate in experiment.candidates or [experiment]
        }
        if needed and info.is_text:
            refs = splits_of(first, self._request.limit).values()
            check_texts(first.model.plugin, map(self.catalog.get, refs), place)
        model = check_model(first, info, place, trains_dense) if needed else None
        for entry in entries.values():
            check_settings(entry.settings, info, place)
            if model is not None:
                check_method(entry, model, info, rows, place)


def _planned(stage: Stage) -> PlannedStage:
    earlier = [each.name for each in stage.earlier]
    return PlannedStage(title=stage.title, epochs=stage.epochs, earlier=earlier)
