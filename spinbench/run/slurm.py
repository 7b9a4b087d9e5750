"""Submitting a plan to Slurm through submitit, and following it from the run folder."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from filelock import FileLock

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest
from spinbench.run.assignment import Assignment
from spinbench.run.bundles import Bundle, divide
from spinbench.run.machine import SlurmSettings
from spinbench.run.plan import Stage, with_ancestors
from spinbench.run.queue import job_log, live_jobs
from spinbench.run.session import Session
from spinbench.run.slurm_job import SlurmJob
from spinbench.store.records import SubmittedJob

_MOST_TIMEOUTS = 100
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0
_log = logging.getLogger("spinbench")


def require_slurm() -> None:
    if find_spec("submitit") is None:
        raise InputError("--executor slurm: needs the extra 'slurm'. Run: pip install submitit")
    for program in ("sbatch", "srun", "squeue"):
        if shutil.which(program) is None:
            raise InputError(
                f"--executor slurm: there is no {program} here. Run this on a login node, or use "
                "--jobs N for this machine."
            )


class Cluster:
    """One command's Slurm jobs: it submits those that are missing, and follows them."""

    def __init__(self, session: Session, settings: SlurmSettings, assignment: Assignment) -> None:
        self._session, self._settings, self._assignment = session, settings, assignment
        self._logs = session.folder.path.absolute() / "slurm"
        self._jobs: dict[str, SubmittedJob] = {}

    def submit(self, goals: Sequence[Stage]) -> list[str]:
        """Submit what no job in the queue already holds. Returns the ids of the new jobs."""
        self._logs.mkdir(exist_ok=True)
        with FileLock(self._logs / ".lock"):
            self._jobs = live_jobs(self._session.folder.jobs())
            held = {name for job in self._jobs.values() for name in job.stages}
            earlier = set(self._jobs)
            wanted = [g for g in goals if g.name not in held and not self._session.is_stored(g)]
            self._session.forget_failures(wanted)
            for bundle in divide(wanted, self._session.is_stored, self._settings.fits_per_job):
                if names := [stage.name for stage in bundle.stages if stage.name not in held]:
                    self._submit(bundle, names)
                    self._session.folder.write_jobs(self._jobs)
        return [number for number in self._jobs if number not in earlier]

    def follow(self, goals: Sequence[Stage], observer: Callable[[StageEvent], None]) -> None:
        """Report progress until the goals' jobs leave the queue. They run without it too."""
        unfinished = with_ancestors(goals, skip=self._session.is_stored)
        names, pause = {stage.name for stage in unfinished}, _FIRST_PAUSE_SECONDS
        live = jobs = {n: job for n, job in self._jobs.items() if names & {*job.stages}}
        while live:
            time.sleep(pause)
            pause = min(1.05 * pause, _LONGEST_PAUSE_SECONDS)
            try:
                live = live_jobs(jobs)
            except OSError as error:
                _log.warning("%s. Asking again.", error)
            unfinished = [stage for stage in unfinished if not self._report(stage, observer)]
        self._note_abandoned(unfinished, jobs, observer)

    def _submit(self, bundle: Bundle, names: list[str]) -> None:
        import submitit

        settings = self._settings
        # Jobs of one name run one at a time, so as many run at once as there are names.
        lane = len(self._jobs) % settings.max_jobs
        name = f"spinbench-{digest(str(self._logs))[:8]}-{lane}"
        chains = [n for n, job in self._jobs.items() if bundle.root and job.root == bundle.root]
        # A chain runs one stage at a time, and a fit uses one GPU.
        gpus = min(settings.gpus, 1 if bundle.is_chain else len(names))
        executor = submitit.SlurmExecutor(self._logs, max_num_timeout=_MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            partition=settings.partition,
            account=settings.account,
            gres=f"gpu:{gpus}" if gpus else None,
            cpus_per_task=settings.cpus,
            mem=settings.memory_gb and f"{round(settings.memory_gb * 1024)}M",
            time=settings.minutes,
            setup=settings.setup,
            dependency=",".join([*(f"afterok:{number}" for number in chains), "singleton"]),
            stderr_to_stdout=True,
            # Some versions of srun don't inherit it from sbatch.
            srun_args=[f"--cpus-per-task={settings.cpus}"],
            additional_parameters={
                "kill-on-invalid-dep": "yes",
                "requeue": True,
                **{key: value for key, value in settings.options.items() if value is not False},
            },
        )
        try:
            number = executor.submit(SlurmJob(self._assignment, names)).job_id
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused a job ({summarize(error)}). Correct the machine settings and "
                "repeat the command, which submits only what is missing."
            ) from error
        root = bundle.root if bundle.is_chain else None
        self._jobs[number] = SubmittedJob(name=name, stages=names, root=root, after=chains)

    def _report(self, stage: Stage, observer: Callable[[StageEvent], None]) -> bool:
        """Tell the observer if the stage has ended. Returns whether it has."""
        folder = self._session.folder.stage(stage.name)
        identity = stage.kind, stage.key, stage.title
        if (record := folder.record()) and not folder.is_freed():
            observer(StageEvent("finished", *identity, values=record.headline_values()))
            return True
        failure = folder.failure()
        if failure and not failure.inherited:
            message = f"{failure.status} (see {folder.log})"
            observer(StageEvent("failed", *identity, message=message))
        return failure is not None

    def _note_abandoned(
        self,
        stages: Sequence[Stage],
        jobs: dict[str, SubmittedJob],
        observer: Callable[[StageEvent], None],
    ) -> None:
        """A job that crashed, or was cancelled, could not say so itself."""
        holders = {name: number for number, job in jobs.items() for name in job.stages}
        for stage in stages:
            if number := holders.get(stage.name):
                log = job_log(self._session.folder, number)
                ran, folder = log.is_file(), self._session.folder.stage(stage.name)
                fate = "ended without it" if ran else "was cancelled, or a job before it failed"
                status = f"failed in {stage.kind}: Slurm job {number} {fate}"
                text = log.read_text("utf-8", "replace") if ran else status
                blocked = not ran and bool(jobs[number].after)
                folder.fail(status, text, self._assignment.attempt, inherited=blocked)
                self._report(stage, observer)
