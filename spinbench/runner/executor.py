"""Running stages in this process, be it the command itself or a worker."""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import torch

from spinbench.contracts.plugin import StageEvent
from spinbench.errors import (
    BatchTooLargeError,
    DeviceLostError,
    DivergenceError,
    GraphCaptureError,
    PluginExitError,
    refusing_exit,
    summarize,
)
from spinbench.runner.device import computing_on, environment, kernel_problem, using_threads
from spinbench.runner.evaluation import run_evaluate, run_tune
from spinbench.runner.fitting import run_fit
from spinbench.runner.job import Job, StageFailedError
from spinbench.runner.models import is_small
from spinbench.runner.networks import run_dense, run_prune, run_search
from spinbench.runner.plan import Stage
from spinbench.runner.session import Request, Session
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
_DIVERGENCE_HINTS = {
    "dense": "Lower dense.lr.",
    "prune": "Lower finetune.lr.",
    "fit": "Lower fit.lr (a sampler's step_size), or widen the prior: a narrow one is too stiff.",
    "tune": "List lower rates or wider priors under tune.",
    "evaluate": "Check the fit's learning rate, and the data for extreme values.",
}
Observer = Callable[[StageEvent], None]
_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class Assignment:
    """A process's part in a command: the request to plan from, and the hardware to use."""

    request: Request
    attempt: str
    """Names the command. None of its processes tries a stage that another of them saw fail."""
    device: str
    compiled: bool | None
    """None compiles the stages that repay it."""
    threads: int
    """The CPU threads for a large model. A small model always runs on one."""


class Executor:
    """Runs stages one after another, each under its lock, and stores their results or failures.

    Several executors may share a run folder. Data stay loaded from one stage to the next.
    """

    def __init__(self, session: Session, assignment: Assignment, observer: Observer) -> None:
        self._session, self._assignment, self._observer = session, assignment, observer
        self._run, self._attempt = session.folder, assignment.attempt
        self._device, self._hook = torch.device(assignment.device), session.suite.registry.hook
        self._outcomes: dict[Stage, StageRecord | StageFailedError] = {}
        self._observer_errors: set[str] = set()

    def run(self, stage: Stage) -> None:
        """A failure is left in the stage's folder. Raises DeviceLostError if none can follow."""
        threads = self._assignment.threads
        if threads > 1 and is_small(self._session.operations(stage)):
            threads = 1
        with using_threads(threads), computing_on(self._device), suppress(StageFailedError):
            self.finish(stage)
        if problem := kernel_problem(self._device):
            raise DeviceLostError(problem)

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
        for parent in stage.parents.values():
            with suppress(StageFailedError):
                self.finish(parent)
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
            status, log = _status_of(stage.kind, error), traceback.format_exc()
            diverged_in = stage.kind if isinstance(error, DivergenceError) else None
            failure = folder.fail(status, log, self._attempt, diverged_in=diverged_in)
            self._emit(stage, "failed", message=f"{status} (see {folder.log})")
            return StageFailedError(failure, log)
        self._emit(stage, "finished", values=record.headline_values())
        return record

    def _execute(self, stage: Stage) -> StageRecord:
        def on_epoch(history: History) -> None:
            self._emit(stage, "epoch", epoch=len(history.epochs), values=history.epochs[-1])

        job = Job(
            stage, self._session, self._device, self.finish, self._assignment.compiled, on_epoch
        )
        job.reseed("start")
        with torch.enable_grad():
            result = _RUNNERS[stage.kind](job)
        shape = {key: value for key, value in asdict(job.context.info).items() if value}
        compiled = job.compiled_a_function or any(history.compiled for history in job.histories)
        return StageRecord(
            key=stage.key,
            inputs=StageInputs.model_validate(stage.inputs),
            data=DataShape.model_validate(shape),
            result=result,
            seconds=job.costs(),
            training=[Training(kept=h.kept, epochs=h.epochs) for h in job.histories],
            environment={**environment(self._device), "compiled": compiled},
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


def _status_of(kind: str, error: Exception) -> str:
    """The sentence that a row shows when a stage of this kind raised `error`."""
    if isinstance(error, DivergenceError):
        return f"diverged in {kind}: {error}. {_DIVERGENCE_HINTS[kind]}"
    is_explained = isinstance(error, BatchTooLargeError | PluginExitError)
    return f"failed in {kind}: {error if is_explained else summarize(error)}"
