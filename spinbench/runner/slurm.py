"""Submitting a plan to Slurm through submitit, and following it from the run folder.

A cluster's settings are kept apart from suites, and are in no stage's key.
"""

import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import torch
from filelock import FileLock
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from spinbench.contracts.options import Options, Place, parse_options, show
from spinbench.contracts.plugin import StageEvent
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest
from spinbench.runner.device import named_device
from spinbench.runner.executor import Assignment, Observer
from spinbench.runner.hardware import run_phases
from spinbench.runner.plan import Stage, with_ancestors
from spinbench.runner.session import Session
from spinbench.store.records import SubmittedJob
from spinbench.store.slurm_jobs import job_log, live_jobs
from spinbench.suite.document import read_document

_CHAIN_KINDS = ("dense", "prune", "search")
_MOST_TIMEOUTS = 100
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0
_log = logging.getLogger("spinbench")


def _one_line(text: str) -> str:
    if text.splitlines() != [text]:
        raise ValueError("must be one line of text. Fill it in, or remove the key.")
    return text


OneLine = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Options):
    """The `[slurm]` table of a machine file: what each job reserves, and how many jobs run."""

    partition: OneLine | None = None
    account: OneLine | None = None
    gpus: NonNegativeInt = 0
    cpus: PositiveInt = 1
    memory_gb: PositiveFloat | None = None
    minutes: Annotated[int, Field(ge=5)] = 240
    max_jobs: PositiveInt = 8
    fits_per_job: PositiveInt = 4
    setup: list[str] = []
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")], OneLine | int | bool] = {}


class _MachineFile(Options):
    """The top level of a machine file."""

    slurm: Any = {}


def read_slurm_settings(given: str | Path | None) -> SlurmSettings:
    """Reads `--machine`, else SPINBENCH_MACHINE, else the file in the user's configuration."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    usual = home / "spinbench" / "machine.toml"
    path = Path(given or os.environ.get("SPINBENCH_MACHINE") or usual).expanduser()
    if not path.exists():
        if path == usual and not given:
            return SlurmSettings()
        raise InputError(f"{path}: no such machine settings file. Correct --machine.")
    document, place = read_document(path), Place(str(path))
    for key in document.keys() & SlurmSettings.model_fields.keys():
        (place / key).fail("belongs under [slurm]. Add that line above it.")
    table = parse_options(_MachineFile, document, place).slurm
    if not isinstance(table, dict):
        (place / "slurm").fail(f"must be a table, [slurm], not {show(table)}.")
    return parse_options(SlurmSettings, table, place / "slurm")


def require_slurm() -> None:
    if find_spec("submitit") is None:
        raise InputError("--executor slurm: needs the extra 'slurm'. Run: pip install submitit")
    for program in ("sbatch", "srun", "squeue"):
        if shutil.which(program) is None:
            raise InputError(
                f"--executor slurm: there is no {program} here. Run this on a login node, or use "
                "--jobs N for this machine."
            )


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
        whole, session = self.assignment, Session(self.assignment.request)
        # A job with fewer stages than the settings have GPUs is given fewer GPUs.
        given = whole.device.split(",")[: max(1, torch.cuda.device_count())]
        goals, devices = list(map(session.stage_named, self.names)), list(map(named_device, given))
        run_phases(session, goals, whole, _print_event, devices=devices, cores=whole.threads)

    def checkpoint(self) -> Any:
        """Having this makes submitit requeue the job when its time is nearly up."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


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
            for stages, root, is_chain in self._divide(wanted):
                if names := [stage.name for stage in stages if stage.name not in held]:
                    self._submit(names, root, is_chain)
                    self._session.folder.write_jobs(self._jobs)
        return [number for number in self._jobs if number not in earlier]

    def follow(self, goals: Sequence[Stage], observer: Observer) -> None:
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

    def _divide(self, goals: Sequence[Stage]) -> Iterator[tuple[Sequence[Stage], str | None, bool]]:
        """Each job's stages, the unfinished dense stage that they rest on, and if it is a chain.

        A chain makes a seed's dense network and prunes it. The other jobs have several fits each.
        """
        is_stored, size = self._session.is_stored, self._settings.fits_per_job
        chains: dict[str, dict[Stage, None]] = {}
        groups: dict[str | None, list[Stage]] = {}
        for goal in goals:
            # Not every pruning step, since a search decides for itself how far to go.
            own = with_ancestors([goal], lambda s: s.kind in _CHAIN_KINDS or is_stored(s))
            needs = [need for stage in own for need in stage.parents.values()] if own else [goal]
            shared = [need for need in needs if need.kind in _CHAIN_KINDS and not is_stored(need)]
            root = with_ancestors(shared)[0].name if shared else None
            if root:
                chains.setdefault(root, {}).update(dict.fromkeys(shared))
            if own:
                groups.setdefault(root, []).append(goal)
        yield from ((list(stages), root, True) for root, stages in chains.items())
        for root, fits in groups.items():
            yield from ((fits[i : i + size], root, False) for i in range(0, len(fits), size))

    def _submit(self, names: list[str], root: str | None, is_chain: bool) -> None:
        import submitit

        settings = self._settings
        # Jobs of one name run one at a time, so as many run at once as there are names.
        lane = len(self._jobs) % settings.max_jobs
        name = f"spinbench-{digest(str(self._logs))[:8]}-{lane}"
        chains = [n for n, job in self._jobs.items() if root and job.root == root]
        # A chain runs one stage at a time, and a fit uses one GPU.
        gpus = min(settings.gpus, 1 if is_chain else len(names))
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
        root = root if is_chain else None
        self._jobs[number] = SubmittedJob(name=name, stages=names, root=root, after=chains)

    def _report(self, stage: Stage, observer: Observer) -> bool:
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
        observer: Observer,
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


def _print_event(event: StageEvent) -> None:
    happened = f"epoch {event.epoch}/{event.epochs}" if event.type == "epoch" else event.type
    # One write, as each worker's events arrive on a thread of their own.
    sys.stderr.write(f"{event.title} {happened} {event.message}\n")
    sys.stderr.flush()
