"""What one Slurm job runs on its node."""

import signal
import sys
from dataclasses import dataclass
from typing import Any

import torch

from spinbench.contracts.hooks import StageEvent
from spinbench.run.assignment import Assignment
from spinbench.run.device import named_device
from spinbench.run.local import plan_phases, run_phases_in_workers
from spinbench.run.runner import stages_by_name
from spinbench.run.session import Session


@dataclass(frozen=True)
class SlurmJob:
    """The function that submitit calls on a node, with the names of the stages to bring about.

    The run folder is its only state, so a requeued job resumes by starting again.
    """

    assignment: Assignment
    """Its `device` may list several GPUs, and its `threads` are the job's CPUs."""
    names: list[str]

    def __call__(self) -> None:
        # submitit ignores it, which would keep a pre-empted job's locks until Slurm kills it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        whole = self.assignment
        session = Session(whole.request)
        goals = list(map(stages_by_name(session), self.names))
        phases = plan_phases(session, goals, whole, self._devices(), cores=whole.threads)
        # In workers, so that a stage which kills its process takes no other with it.
        run_phases_in_workers(session, phases, _print_event)

    def checkpoint(self) -> Any:
        """Having this makes submitit requeue the job when its time is nearly up."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _devices(self) -> list[torch.device]:
        """A job with fewer stages than the settings have GPUs is given fewer GPUs."""
        given = max(1, torch.cuda.device_count())
        return [named_device(name) for name in self.assignment.device.split(",")[:given]]


def _print_event(event: StageEvent) -> None:
    happened = f"epoch {event.epoch}/{event.epochs}" if event.type == "epoch" else event.type
    # One write, as each worker's events arrive on a thread of their own.
    sys.stderr.write(f"{event.title} {happened} {event.message}\n")
    sys.stderr.flush()
