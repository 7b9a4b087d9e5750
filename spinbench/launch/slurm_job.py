"""What one Slurm job runs on its node."""

import signal
import sys
from dataclasses import dataclass
from typing import Any

from spinbench.contracts.hooks import StageEvent
from spinbench.execution.session import Session
from spinbench.launch.assignment import Assignment, stages_by_name
from spinbench.launch.pool import Pool


@dataclass(frozen=True)
class SlurmJob:
    """What a job runs. The run folder is its only state, so to resume it starts again."""

    assignment: Assignment
    names: list[str]

    def __call__(self) -> None:
        # submitit ignores it, which would keep a pre-empted job's locks until Slurm kills it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # In a worker, so that a stage which kills its process takes no other with it.
        session = Session(self.assignment.request)
        planned = stages_by_name(session)
        goals = [planned(name) for name in self.names]
        Pool(session, [self.assignment], _print_event).run(goals)

    def checkpoint(self) -> Any:
        """Having this makes submitit requeue the job when its time is nearly up."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _print_event(event: StageEvent) -> None:
    happened = f"epoch {event.epoch}/{event.epochs}" if event.type == "epoch" else event.type
    print(event.title, happened, event.message, file=sys.stderr, flush=True)
