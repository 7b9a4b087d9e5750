"""Running single stages in this process, whether it is the command itself or a worker."""

from collections.abc import Callable

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import GraphCaptureError, InputError
from spinbench.run.assignment import Assignment
from spinbench.run.backends import using_threads
from spinbench.run.device import Runtime, computing_on, kernel_problem
from spinbench.run.executor import Executor
from spinbench.run.messages import Done
from spinbench.run.models import ModelSizes
from spinbench.run.plan import Stage, with_ancestors
from spinbench.run.session import Session


class StageRunner:
    """Runs stages one at a time on an assignment's device. Data stay loaded between them."""

    def __init__(
        self, session: Session, assignment: Assignment, observer: Callable[[StageEvent], None]
    ) -> None:
        self.assignment = assignment
        self._session, self._device = session, torch.device(assignment.device)
        self._sizes = ModelSizes(session.catalog)
        runtime = Runtime(self._device, assignment.compiled)
        self._executor = Executor(session, runtime, assignment.attempt, observer)

    def warm_up(self, stage: Stage) -> None:
        """Read a stage's data and measure its model, which makes most of the slow imports."""
        for ref in stage.splits.values():
            self._session.catalog.get(ref)
        self._sizes.is_small(stage)

    def run(self, stage: Stage) -> Done:
        """A failure is left in the stage's folder."""
        if self.assignment.rechecks_data:
            self._recheck_data(stage)
        with using_threads(self._threads(stage)), computing_on(self._device):
            try:
                self._executor.run([stage])
            except GraphCaptureError as error:
                return Done(has_lost_device=True, capture_failure=str(error))
        return Done(has_lost_device=kernel_problem(self._device) is not None)

    def _threads(self, stage: Stage) -> int:
        if self.assignment.threads == 1 or self._sizes.is_small(stage):
            return 1
        return self.assignment.threads

    def _recheck_data(self, stage: Stage) -> None:
        submitted = self.assignment.request.splits or {}
        for ref in stage.splits.values():
            if self._session.catalog.fingerprint(ref) != submitted[ref.id].fingerprint:
                raise InputError(
                    f"{ref.task.name} ({ref.title}): is not what it was when the command began. "
                    "Give every process and node the same data, and repeat the command."
                )


def stages_by_name(session: Session) -> Callable[[str], Stage]:
    """Finds, in this process's plan, a stage that another process has named."""
    planned = {stage.name: stage for stage in with_ancestors(session.evaluations)}

    def find(name: str) -> Stage:
        if name not in planned:
            raise InputError(
                f"{session.suite.path}: a plugin or a checkpoint has changed since the command "
                "began. Repeat the command."
            )
        return planned[name]

    return find
