"""What another process needs in order to run some of a command's stages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import InputError
from spinbench.execution.allocator import keeping_freed_memory
from spinbench.execution.device import Runtime, choose_device
from spinbench.execution.executor import Executor
from spinbench.execution.plan import Stage, with_ancestors
from spinbench.execution.request import Request
from spinbench.execution.session import Session


@dataclass(frozen=True)
class Assignment:
    request: Request
    attempt: str
    device: str
    compiled: bool
    threads: int
    rechecks_data: bool = False
    """For a job that starts long after the data were checked, or on another machine."""

    @contextmanager
    def runner(self, observer: Callable[[StageEvent], None]) -> Iterator[Callable[[str], None]]:
        """A function that runs a stage by name. Data stay loaded from one call to the next."""
        torch.set_num_threads(self.threads)
        runtime = Runtime(choose_device(self.device), self.compiled)
        if runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)
        session = Session(self.request)
        executor = Executor(session, runtime, self.attempt, observer)
        planned = stages_by_name(session)

        def run(name: str) -> None:
            if self.rechecks_data:
                self._recheck(session, planned(name))
            executor.run([planned(name)])

        with keeping_freed_memory():
            yield run

    def _recheck(self, session: Session, stage: Stage) -> None:
        for ref in stage.splits.values():
            if (
                session.catalog.fingerprint(ref)
                != (self.request.splits or {})[ref.id]["fingerprint"]
            ):
                raise InputError(
                    f"{ref.task.name} ({ref.title}): is not what it was when the job was "
                    "submitted. Give every node the same data, and repeat the command."
                )


def stages_by_name(session: Session) -> Callable[[str], Stage]:
    planned = {stage.name: stage for stage in with_ancestors(session.evaluations)}

    def find(name: str) -> Stage:
        if name not in planned:
            raise InputError(
                f"{session.suite.path}: a plugin or a checkpoint has changed since the command "
                "began. Repeat the command."
            )
        return planned[name]

    return find
