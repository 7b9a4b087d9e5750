"""Running stages in this process, each at most once."""

import logging
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import DivergenceError, GraphCaptureError, summarize
from spinbench.run.device import Runtime, environment
from spinbench.run.evaluation import run_evaluate, run_tune
from spinbench.run.failures import StageFailedError, refusing_exit, status_of
from spinbench.run.fitting import run_fit
from spinbench.run.job import Job
from spinbench.run.networks import run_dense, run_prune, run_search
from spinbench.run.plan import Stage
from spinbench.run.session import Session
from spinbench.store.files import is_out_of_space
from spinbench.store.records import DataShape, Result, StageInputs, StageRecord, Training
from spinbench.training.loop import History

_RUNNERS: dict[str, Callable[[Job], Result]] = {
    "dense": run_dense,
    "prune": run_prune,
    "search": run_search,
    "fit": run_fit,
    "tune": run_tune,
    "evaluate": run_evaluate,
}
_log = logging.getLogger("spinbench")


class Executor:
    """Runs stages one after another, each under its lock, and stores their results or failures.

    Several executors may share a run folder. Those of one command have the same `attempt`, and
    none of them tries a stage that another has seen fail.
    """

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
        self._outcomes: dict[Stage, StageRecord | StageFailedError] = {}
        self._observer_errors: set[str] = set()

    def run(self, stages: Iterable[Stage]) -> None:
        """A stage's failure is left in its folder, and the rest go on."""
        for stage in stages:
            with suppress(StageFailedError):
                self.finish(stage)

    def finish(self, stage: Stage) -> StageRecord:
        """A stage's record, from the store or by running it. Raises StageFailedError."""
        if stage not in self._outcomes:
            self._outcomes[stage] = self._stored(stage) or self._produce(stage)
        outcome = self._outcomes[stage]
        if isinstance(outcome, StageFailedError):
            raise outcome
        return outcome

    def _stored(self, stage: Stage) -> StageRecord | StageFailedError | None:
        folder = self._run.stage(stage.name)
        failure = folder.failure()
        if failure and failure.attempt == self._attempt:
            return StageFailedError(failure, folder.log.read_text("utf-8"))
        return folder.intact_record()

    def _produce(self, stage: Stage) -> StageRecord | StageFailedError:
        # Before taking the lock, so that a locked stage is one that is really running.
        self.run(stage.parents.values())
        with self._run.stage(stage.name).lock():
            return self._stored(stage) or self._try(stage)

    def _try(self, stage: Stage) -> StageRecord | StageFailedError:
        folder = self._run.stage(stage.name)
        folder.begin()
        try:
            for parent in stage.parents.values():
                self.finish(parent)
            self._emit(stage, "started")
            with refusing_exit():
                record = folder.finish(self._execute(stage))
        except StageFailedError as earlier:
            status, diverged_in = earlier.failure.status, earlier.failure.diverged_in
            folder.fail(status, earlier.log, self._attempt, inherited=True, diverged_in=diverged_in)
            return earlier
        except Exception as error:
            if is_out_of_space(error) or isinstance(error, GraphCaptureError):
                raise
            status, log = status_of(stage.kind, error), traceback.format_exc()
            diverged_in = stage.kind if isinstance(error, DivergenceError) else None
            failure = folder.fail(status, log, self._attempt, diverged_in=diverged_in)
            self._emit(stage, "failed", message=f"{status} (see {folder.log})")
            return StageFailedError(failure, log)
        self._emit(stage, "finished", values=record.headline_values())
        return record

    def _execute(self, stage: Stage) -> StageRecord:
        def on_epoch(history: History) -> None:
            self._emit(stage, "epoch", epoch=len(history.epochs), values=history.epochs[-1])

        job = Job(stage, self._run, self._catalog, self._runtime, self._hook, self.finish, on_epoch)
        job.reseed("start")
        with torch.enable_grad():
            result = _RUNNERS[stage.kind](job)
        shape = {key: value for key, value in asdict(job.context.info).items() if value is not None}
        compiled = any(history.compiled for history in job.histories)
        return StageRecord(
            key=stage.key,
            inputs=StageInputs.model_validate(stage.inputs),
            data=DataShape.model_validate(shape),
            result=result,
            seconds=job.costs(),
            training=[Training(kept=h.kept, epochs=h.epochs) for h in job.histories],
            environment={**environment(self._runtime.device), "compiled": compiled},
        )

    def _emit(self, stage: Stage, happened: Any, **details: Any) -> None:
        event = StageEvent(
            happened, stage.kind, stage.key, stage.title, epochs=stage.epochs, **details
        )
        self._observer(event)
        try:
            with refusing_exit():
                self._hook.spinbench_observe(event=event)
        except Exception as error:
            # A logger's trouble must not cost a fit.
            if summarize(error) not in self._observer_errors:
                self._observer_errors.add(summarize(error))
                _log.warning("An observer hook failed, and the run goes on (%s).", summarize(error))
