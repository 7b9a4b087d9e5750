"""A suite and a run folder: checking the data, planning, and running."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.data.catalog import Catalog, splits_of
from spinbench.data.location import data_root
from spinbench.errors import InputError, StageError
from spinbench.execution.allocator import keeping_freed_memory
from spinbench.execution.cost import cpu_warning
from spinbench.execution.device import Runtime
from spinbench.execution.executor import Executor
from spinbench.execution.plan import Planner, Stage, with_ancestors
from spinbench.execution.preflight import check_method, check_model, check_settings
from spinbench.options import Place
from spinbench.report.rows import Row, resolve_row
from spinbench.store.folder import RunFolder
from spinbench.suite.experiment import Experiment
from spinbench.suite.suite import Suite

_log = logging.getLogger("spinbench")


class Session:
    def __init__(
        self, suite: Suite, out: str | Path | None, data: str | Path | None, limit: int | None
    ) -> None:
        if limit is not None and limit < 2:
            raise InputError(f"--limit: must be at least 2 rows, not {limit}.")
        self.suite = suite
        self.folder = RunFolder(Path(out).expanduser() if out else suite.default_out)
        self._limit = limit
        self._catalog = Catalog(data_root(data), suite.path.parent)
        self._splits = self.folder.splits()
        self._planner = Planner(self._splits, limit, suite.registry.metrics_versions())

    def warn_if_slow(self, device: torch.device) -> None:
        """Before `prepare`, which can itself take minutes over large images."""
        if device.type == "cpu" and (warning := cpu_warning(self.outstanding(), self._catalog)):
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
            for ref in splits_of(experiments[0], self._limit).values():
                if ref.id not in summaries:
                    summaries[ref.id] = self._splits[ref.id] = self._catalog.summary(ref)
            self._check(experiments)
        self.folder.create()
        self.folder.update_splits(summaries)
        return list(summaries.values())

    def evaluations(self) -> list[Stage]:
        return [self._planner.evaluation(experiment) for experiment in self.suite.selected]

    def outstanding(self) -> list[Stage]:
        """The stages that a run may have to execute, in order."""
        return with_ancestors(self.evaluations(), skip=self.is_stored)

    def is_stored(self, stage: Stage) -> bool:
        return self.folder.stage(stage.name).record() is not None

    def run(self, runtime: Runtime, observer: Callable[[StageEvent], None]) -> list[Row]:
        """Run the selection, after `prepare`. A stage's failure ends up in its rows."""
        entries = [self._entry(experiment) for experiment in self.suite.selected]
        self.folder.update_rows(lambda earlier: self._merge_rows(earlier, entries))
        executor = Executor(self.folder, self._catalog, runtime, self.suite.registry.hook, observer)
        with keeping_freed_memory():
            for evaluation in self.evaluations():
                with suppress(StageError):
                    executor.finish(evaluation)
        return [resolve_row(self.folder, entry) for entry in entries]

    def _check(self, experiments: list[Experiment]) -> None:
        """One benchmark's experiments, which share their data and their model."""
        first = experiments[0]
        place = Place(str(self.suite.path), first.benchmark)
        info = self._catalog.info(splits_of(first, self._limit)["train"], first.settings.inputs)
        needed = with_ancestors(map(self._planner.evaluation, experiments), skip=self.is_stored)
        trains_dense = any(stage.kind == "dense" for stage in needed)
        entries = {
            (candidate.label, candidate.tuned): candidate
            for experiment in experiments
            for candidate in experiment.candidates or [experiment]
        }
        for entry in entries.values():
            check_settings(entry.settings, info, place)
        if needed and (model := check_model(first, info, place, trains_dense)) is not None:
            for entry in entries.values():
                check_method(entry, model, info, place)

    def _entry(self, experiment: Experiment) -> dict[str, Any]:
        evaluation = self._planner.evaluation(experiment)
        splits = [self._splits.get(ref.id, {}) for ref in evaluation.splits.values()]
        prior = experiment.prior
        candidates = {
            self._planner.fit(each).name: {"tuned": each.tuned, "settings": each.describe()}
            for each in experiment.candidates
        }
        return {
            **({"candidates": candidates} if candidates else {}),
            **experiment.identity(),
            "partial": any(split.get("partial") for split in splits),
            "data_dependent": bool(prior.plugin.needs) if prior else None,
            "limit": self._limit,
            "settings": experiment.describe(),
            "fit": evaluation.parents["fit"].name,
            "evaluate": evaluation.name,
        }

    def _merge_rows(self, earlier: list[Any], selected: list[Any]) -> list[Any]:
        """Other suites' rows, and this suite's as it stands now, as far as they were ever run.

        So runs with different `--only` flags add up, and rows under old settings never mix in.
        """
        own = [row for row in earlier if row["suite"] == self.suite.name]
        started = {row["evaluate"] for row in (*own, *selected)}
        current = [
            entry
            for entry in map(self._entry, self.suite.experiments)
            if entry["evaluate"] in started or self.folder.stage(entry["evaluate"]).record()
        ]
        gone = {row["evaluate"] for row in own} - {entry["evaluate"] for entry in current}
        dropped = [name for name in gone if self.folder.stage(name).record()]
        if dropped:
            _log.warning(
                "Earlier rows that no longer match the suite leave the results: %d. "
                "Their stages are kept, so the earlier command brings them back.",
                len(dropped),
            )
        return [row for row in earlier if row["suite"] != self.suite.name] + current
