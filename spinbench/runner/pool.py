"""Sharing stages between this process and worker processes on this machine."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

from spinbench.contracts.plugin import StageEvent
from spinbench.errors import DeviceLostError, GraphCaptureError, InputError
from spinbench.runner.executor import Assignment, Executor, Observer
from spinbench.runner.networks import ends_search
from spinbench.runner.plan import Stage
from spinbench.runner.session import Session
from spinbench.runner.worker import WorkerDiedError, WorkerProcess
from spinbench.store.graph import needs_first
from spinbench.store.records import NetworkResult
from spinbench.training.memory import keeping_freed_memory

_TRIES = 2
# A run that is over by then starts no helper.
_SECONDS_BEFORE_HELPERS = 2.0
_log = logging.getLogger("spinbench")
Process = Executor | WorkerProcess


class Pool:
    """Runs the stages that some goals need, once, in processes that take them as they get ready.

    Each worker is attended by a thread of this process, and is started only when a stage is ready
    that the processes before it leave waiting.
    """

    def __init__(self, session: Session, goals: Sequence[Stage], observer: Observer) -> None:
        self._session, self._observer = session, observer
        self._schedule = Schedule(session, goals)
        self._workers: list[WorkerProcess] = []
        self._starting = threading.Lock()

    def run(self, assignments: Sequence[Assignment], here: bool) -> None:
        """With `here`, this process is the first of them, and the others are only helpers.

        Without it this process trains nothing, so no stage can bring it down.
        """
        attend = self._attend_helper if here else self._attend_worker
        others, is_done = list(enumerate(assignments))[here:], False
        threads = ThreadPoolExecutor(len(assignments))
        try:
            attending = [threads.submit(attend, *each) for each in others]
            for thread in attending:
                thread.add_done_callback(self._close_on_error)
            if here:
                with keeping_freed_memory():
                    own = Executor(self._session, assignments[0], self._observer)
                    self._take_stages(assignments[0], own)
            self._schedule.closed.wait()
            for thread in attending:
                if thread.done():
                    thread.result()
            is_done = True
        finally:
            with self._starting:
                self._schedule.close()
            for worker in self._workers:
                if not (is_done and worker.has_trained):
                    worker.process.kill()
            threads.shutdown()
            # Side by side, since Python takes about a second to exit once it has imported torch.
            with ThreadPoolExecutor(len(assignments)) as threads:
                threads.map(lambda worker: worker.dismiss(), self._workers)

    def _close_on_error(self, thread: "Future[None]") -> None:
        if thread.exception():
            self._schedule.close()

    def _attend_worker(self, place: int, assignment: Assignment) -> None:
        if self._schedule.wait_for_work(beyond=place):
            self._take_stages(assignment, None)

    def _attend_helper(self, place: int, assignment: Assignment) -> None:
        """Nobody asked for it, so the run neither waits for it to start, nor fails with it."""
        self._schedule.closed.wait(_SECONDS_BEFORE_HELPERS)
        try:
            if example := self._schedule.wait_for_work(beyond=place):
                worker = self._start(assignment)
                worker.run(example, only_warm_up=True)
                self._take_stages(assignment, worker)
        except (InputError, OSError, WorkerDiedError) as error:
            if not self._schedule.closed.is_set():
                _log.warning(
                    "A worker dropped out, and the run goes on without it. It said: %s", error
                )

    def _take_stages(self, assignment: Assignment, process: Process | None) -> None:
        """Hand stages to a process, and to the workers that replace it, until none is left."""
        stage = None
        while stage := self._schedule.take(ended=stage):
            try:
                process = self._run(stage, assignment, process)
            except (InputError, OSError):
                self._schedule.give_back(stage)
                raise

    def _run(self, stage: Stage, assignment: Assignment, process: Process | None) -> Process | None:
        """Returns the process if it can take another stage.

        A stage whose worker died resumes in a new one, unless it is what kills them.
        """
        for _ in range(_TRIES):
            try:
                process = process or self._start(assignment)
                process.run(stage)
                return process
            except GraphCaptureError as reason:
                _log.warning(
                    "%s: its step cannot become a CUDA graph (%s). A worker goes on, uncompiled.",
                    *(stage.title, reason),
                )
                # That worker is not kept, so that later stages are still compiled.
                uncompiled = self._run(stage, replace(assignment, compiled=False), None)
                if isinstance(uncompiled, WorkerProcess):
                    uncompiled.dismiss()
                return None
            except DeviceLostError:
                return None
            except WorkerDiedError as death:
                status = f"failed in {stage.kind}: its worker ended twice, with {death}"
                process = None
        if not self._schedule.closed.is_set():
            self._session.folder.stage(stage.name).fail(status, status, assignment.attempt)
            self._observer(StageEvent("failed", stage.kind, stage.key, stage.title, message=status))
        return None

    def _start(self, assignment: Assignment) -> WorkerProcess:
        assignment.request.require_portable()
        with self._starting:
            if self._schedule.closed.is_set():
                raise WorkerDiedError("the end of the run")
            self._workers.append(WorkerProcess(assignment, self._observer))
            return self._workers[-1]


class Schedule:
    """The stages that some goals need, handed out to several threads as they become ready.

    A stage is ready once all that it needs has ended, well or not. If one failed, it fails at once.
    The schedule closes when every stage has ended.
    """

    def __init__(self, session: Session, goals: Sequence[Stage]) -> None:
        self.closed = threading.Event()
        self._session, self._goals = session, dict.fromkeys(goals)
        self._ended: dict[Stage, bool] = dict.fromkeys(goals, False)
        self._running: set[Stage] = set()
        self._changed = threading.Condition()

    def take(self, ended: Stage | None = None) -> Stage | None:
        """Wait for a stage that is ready, after ending the taker's last. None once it is closed."""
        with self._changed:
            if ended is not None:
                self._ended[ended] = True
                self._goals.pop(ended, None)
                self.give_back(ended)
            if stage := self.wait_for_work():
                self._running.add(stage)
            return stage

    def give_back(self, stage: Stage) -> None:
        with self._changed:
            self._running.remove(stage)
            self._changed.notify_all()

    def wait_for_work(self, beyond: int = 0) -> Stage | None:
        """Wait for a stage that is ready and that `beyond` processes would leave waiting."""
        with self._changed:
            while not self.closed.is_set():
                free = max(0, beyond - len(self._running))
                ready = list(islice(self._ready(), free + 1))
                if len(ready) > free:
                    return ready[-1]
                if ready or self._running:
                    self._changed.wait()
                else:
                    self.close()
            return None

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()

    def _ready(self) -> Iterator[Stage]:
        unstarted = needs_first(
            self._goals, self._needs, lambda stage: stage in self._running or self._has_ended(stage)
        )
        return (stage for stage in unstarted if all(map(self._has_ended, self._needs(stage))))

    def _needs(self, stage: Stage) -> Iterator[Stage]:
        """A search needs its next pruning step only once the one before has recovered."""
        yield from stage.parents.values()
        for candidate in stage.candidates:
            yield candidate
            if stage.kind == "search":
                record = self._session.folder.stage(candidate.name).record()
                if record is None or ends_search(stage, record.result_as(NetworkResult)):
                    return

    def _has_ended(self, stage: Stage) -> bool:
        if stage not in self._ended:
            self._ended[stage] = self._session.is_stored(stage)
        return self._ended[stage]
