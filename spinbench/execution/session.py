"""A suite and a run folder: checking the data, and planning what is left to do."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from spinbench.data.catalog import Catalog, splits_of
from spinbench.data.location import data_root
from spinbench.errors import InputError
from spinbench.execution.cost import cpu_warning
from spinbench.execution.listing import list_row, merge_rows
from spinbench.execution.plan import Planner, Stage, with_ancestors
from spinbench.execution.preflight import check_method, check_model, check_settings
from spinbench.execution.request import Request
from spinbench.options import Place
from spinbench.result_tables.rows import Row, resolve_row
from spinbench.store.folder import RunFolder
from spinbench.suite.experiment import Experiment
from spinbench.suite.suite import load_suite

_log = logging.getLogger("spinbench")


class Session:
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
        self._replan()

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

    def warn_if_slow(self, device: torch.device) -> None:
        """Before `prepare`, which can itself take minutes over large images."""
        if device.type == "cpu" and (warning := cpu_warning(self.outstanding(), self.catalog)):
            _log.warning(warning)

    def prepare(self) -> list[dict[str, Any]]:
        """Read and check the data of the selection, and record it. Returns a summary per split."""
        summaries: dict[str, dict[str, Any]] = {}
        benchmarks: dict[tuple[str, str], list[Experiment]] = {}
        for experiment in self.suite.selected:
            benchmarks.setdefault((experiment.benchmark, experiment.task.title), []).append(
                experiment
            )
        for experiments in benchmarks.values():
            for ref in splits_of(experiments[0], self._request.limit).values():
                if ref.id not in summaries:
                    summaries[ref.id] = self._splits[ref.id] = self.catalog.summary(ref)
            self._replan()
            self._check(experiments)
        self.folder.create()
        self.folder.update_splits(summaries)
        return list(summaries.values())

    @cached_property
    def evaluations(self) -> list[Stage]:
        return [self._planner.evaluation(experiment) for experiment in self.suite.selected]

    def outstanding(self) -> list[Stage]:
        """The stages that a run may have to execute, in order."""
        return with_ancestors(self.evaluations, skip=self.is_stored)

    def is_stored(self, stage: Stage) -> bool:
        folder = self.folder.stage(stage.name)
        return folder.record() is not None and not folder.is_freed()

    def begin(self) -> list[Stage]:
        """After `prepare`, list the rows in the folder. Returns the stages to bring about."""
        stages, selected = with_ancestors(self.evaluations), {s.name for s in self.evaluations}
        rows = list(map(self._listed, self.suite.experiments))
        self.folder.update_rows(lambda earlier: merge_rows(self.folder, earlier, rows, selected))
        self.folder.update_graph(
            {
                s.name: {
                    "title": s.title,
                    "epochs": s.epochs,
                    "earlier": [e.name for e in s.earlier],
                }
                for s in stages
            }
        )
        damaged = [stage for stage in stages if self._discard_if_damaged(stage)]
        if damaged:
            _log.warning("Damaged, and made again: %s.", ", ".join(s.name for s in damaged))
        for evaluation in self.evaluations:
            self._rescore_if_weightless(evaluation)
        return [stage for stage in (*damaged, *self.evaluations) if not self.is_stored(stage)]

    def forget_failures(self, goals: Iterable[Stage]) -> None:
        """Of what is about to be tried again, so that it shows as waiting."""
        for stage in with_ancestors(goals, skip=self.is_stored):
            self.folder.stage(stage.name).forget_failure()

    def rows(self) -> list[Row]:
        return [resolve_row(self.folder, self._listed(each)) for each in self.suite.selected]

    def _replan(self) -> None:
        hooks = self.suite.registry.metrics_versions()
        self._planner = Planner(self._splits, self._request.limit, hooks, self.suite.short_titles)
        vars(self).pop("evaluations", None)

    def _listed(self, experiment: Experiment) -> dict[str, Any]:
        return list_row(experiment, self._planner, self._splits, self._request.limit)

    def _discard_if_damaged(self, stage: Stage) -> bool:
        folder = self.folder.stage(stage.name)
        if not folder.is_damaged():
            return False
        with folder.lock():
            # Another command may have been making it again.
            if damaged := folder.is_damaged():
                folder.begin()
        return damaged

    def _rescore_if_weightless(self, evaluation: Stage) -> None:
        """A row whose fit has to be made again is scored again, so that the two agree."""
        folder, fit = self.folder.stage(evaluation.name), evaluation.parents["fit"]
        if (record := folder.record()) is None:
            return
        chosen = [each for each in fit.candidates if each.name == record["result"].get("chosen")]
        if not all(map(self.is_stored, (fit, *chosen))):
            with folder.lock():
                folder.begin()

    def _check(self, experiments: list[Experiment]) -> None:
        """One benchmark's experiments, which share their data and their model."""
        first = experiments[0]
        place = Place(str(self.suite.path), first.benchmark)
        train = splits_of(first, self._request.limit)["train"]
        info = self.catalog.info(train, first.settings.inputs)
        needed = with_ancestors(map(self._planner.evaluation, experiments), skip=self.is_stored)
        trains_dense = any(
            stage.kind == "dense" or stage.experiment.method.plugin.trains_like_dense
            for stage in needed
        )
        entries = {
            (candidate.label, candidate.tuned): candidate
            for experiment in experiments
            for candidate in experiment.candidates or [experiment]
        }
        model = check_model(first, info, place, trains_dense) if needed else None
        for entry in entries.values():
            check_settings(entry.settings, info, place)
            if model is not None:
                check_method(entry, model, info, place)
