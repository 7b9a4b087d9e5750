"""Running stages in this process, each at most once."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.data.catalog import Catalog
from spinbench.errors import BatchTooLargeError, DivergenceError, StageError, summarize
from spinbench.execution.device import Runtime, environment
from spinbench.execution.evaluation import run_evaluate, run_tune
from spinbench.execution.fitting import run_fit
from spinbench.execution.job import Job, Record
from spinbench.execution.networks import run_dense, run_prune, run_search
from spinbench.execution.plan import Stage
from spinbench.store.folder import RunFolder
from spinbench.training.loop import History

_RUNNERS: dict[str, Callable[[Job], Record]] = {
    "dense": run_dense,
    "prune": run_prune,
    "search": run_search,
    "fit": run_fit,
    "tune": run_tune,
    "evaluate": run_evaluate,
}
_DIVERGENCE_HINTS = {
    "dense": "Lower dense.lr.",
    "prune": "Lower finetune.lr.",
    "fit": "Lower fit.lr, or widen the prior: a narrow one is too stiff for SGD.",
    "tune": "List lower rates or wider priors under tune.",
    "evaluate": "Check the fit's learning rate, and the data for extreme values.",
}
_log = logging.getLogger("spinbench")


class Executor:
    def __init__(
        self,
        run: RunFolder,
        catalog: Catalog,
        runtime: Runtime,
        hook: Any,
        observer: Callable[[StageEvent], None],
    ) -> None:
        self._run, self._catalog, self._runtime = run, catalog, runtime
        self._hook, self._observer = hook, observer
        self._outcomes: dict[Stage, Record | StageError] = {}
        self._observer_errors: set[str] = set()

    def finish(self, stage: Stage) -> Record:
        """A stage's record, from the store or by running it. Raises StageError."""
        if stage not in self._outcomes:
            folder = self._run.stage(stage.name)
            with folder.lock():
                self._outcomes[stage] = folder.intact_record() or self._attempt(stage)
        outcome = self._outcomes[stage]
        if isinstance(outcome, StageError):
            raise outcome
        return outcome

    def _attempt(self, stage: Stage) -> Record | StageError:
        folder = self._run.stage(stage.name)
        folder.begin()
        try:
            for parent in stage.parents.values():
                self.finish(parent)
            self._emit(stage, "started")
            record = folder.finish(self._execute(stage))
        except StageError as inherited:
            failure = inherited
        except Exception as error:
            failure = StageError(_status(stage, error), traceback.format_exc())
            self._emit(stage, "failed", message=f"{failure.status} (see {folder.log})")
        else:
            result = record["result"].get("metrics", record["result"])
            values = {name: value for name, value in result.items() if isinstance(value, float)}
            self._emit(stage, "finished", values=values)
            return record
        folder.fail(failure.status, failure.log)
        return failure

    def _execute(self, stage: Stage) -> Record:
        def on_epoch(history: History) -> None:
            self._emit(stage, "epoch", epoch=len(history.epochs), values=history.epochs[-1])

        job = Job(stage, self._run, self._catalog, self._runtime, self._hook, self.finish, on_epoch)
        job.reseed("start")
        with torch.enable_grad():
            result = _RUNNERS[stage.kind](job)
        return {
            "key": stage.key,
            "inputs": stage.inputs,
            "data": asdict(job.info),
            "result": result,
            "seconds": job.costs(),
            "training": [{"kept": h.kept, "epochs": h.epochs} for h in job.histories],
            "environment": {
                **environment(self._runtime.device),
                "compiled": self._runtime.compiled,
            },
        }

    def _emit(self, stage: Stage, happened: Any, **details: Any) -> None:
        event = StageEvent(
            happened, stage.kind, stage.key, stage.title, epochs=stage.epochs, **details
        )
        self._observer(event)
        try:
            self._hook.spinbench_observe(event=event)
        except Exception as error:
            # A logger's trouble must not cost a fit.
            if summarize(error) not in self._observer_errors:
                self._observer_errors.add(summarize(error))
                _log.warning("An observer hook failed, and the run goes on (%s).", summarize(error))


def _status(stage: Stage, error: Exception) -> str:
    if isinstance(error, DivergenceError):
        return f"diverged in {stage.kind}: {error}. {_DIVERGENCE_HINTS[stage.kind]}"
    reason = error if isinstance(error, BatchTooLargeError) else summarize(error)
    return f"failed in {stage.kind}: {reason}"
