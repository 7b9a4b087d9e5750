"""Running stages in this process, each at most once."""

import logging
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import BatchTooLargeError, DivergenceError, StageError, summarize
from spinbench.execution.device import Runtime, environment
from spinbench.execution.evaluation import run_evaluate, run_tune
from spinbench.execution.fitting import run_fit
from spinbench.execution.job import Job, Record
from spinbench.execution.networks import run_dense, run_prune, run_search
from spinbench.execution.plan import Stage
from spinbench.execution.session import Session
from spinbench.store.files import is_out_of_space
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
    """`attempt` names one command. Its processes don't try again what one of them saw fail."""

    def __init__(
        self,
        session: Session,
        runtime: Runtime,
        attempt: str,
        observer: Callable[[StageEvent], None],
    ) -> None:
        self._run, self._catalog, self._runtime = session.folder, session.catalog, runtime
        self._hook, self._observer = session.suite.registry.hook, observer
        self._attempt = attempt
        self._outcomes: dict[Stage, Record | StageError] = {}
        self._observer_errors: set[str] = set()

    def run(self, stages: Iterable[Stage]) -> None:
        """A stage's failure is left in its folder, and the rest go on."""
        for stage in stages:
            with suppress(StageError):
                self.finish(stage)

    def finish(self, stage: Stage) -> Record:
        """A stage's record, from the store or by running it. Raises StageError."""
        if stage not in self._outcomes:
            self._outcomes[stage] = self._stored(stage) or self._produce(stage)
        outcome = self._outcomes[stage]
        if isinstance(outcome, StageError):
            raise outcome
        return outcome

    def _stored(self, stage: Stage) -> Record | StageError | None:
        folder = self._run.stage(stage.name)
        failure = folder.failure()
        if failure and failure.get("attempt") == self._attempt:
            return StageError(failure["status"], folder.log.read_text("utf-8"))
        return folder.intact_record()

    def _produce(self, stage: Stage) -> Record | StageError:
        # Before taking the lock, so that a locked stage is one that is really running.
        self.run(stage.parents.values())
        with self._run.stage(stage.name).lock():
            return self._stored(stage) or self._try(stage)

    def _try(self, stage: Stage) -> Record | StageError:
        folder = self._run.stage(stage.name)
        folder.begin()
        try:
            for parent in stage.parents.values():
                self.finish(parent)
            self._emit(stage, "started")
            record = folder.finish(self._execute(stage))
        except StageError as inherited:
            folder.fail(inherited.status, inherited.log, self._attempt, inherited=True)
            return inherited
        except Exception as error:
            if is_out_of_space(error):
                raise
            failure = StageError(_status(stage, error), traceback.format_exc())
            folder.fail(failure.status, failure.log, self._attempt)
            self._emit(stage, "failed", message=f"{failure.status} (see {folder.log})")
            return failure
        self._emit(stage, "finished", values=headline_values(record))
        return record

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


def headline_values(record: Record) -> dict[str, float]:
    result = record["result"].get("metrics", record["result"])
    return {name: value for name, value in result.items() if isinstance(value, float)}


def _status(stage: Stage, error: Exception) -> str:
    if isinstance(error, DivergenceError):
        return f"diverged in {stage.kind}: {error}. {_DIVERGENCE_HINTS[stage.kind]}"
    reason = error if isinstance(error, BatchTooLargeError) else summarize(error)
    return f"failed in {stage.kind}: {reason}"
