"""Sharing stages between this process and worker processes on this machine."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from spinbench.contracts.hooks import StageEvent
from spinbench.errors import InputError
from spinbench.run.assignment import Assignment
from spinbench.run.backlog import Backlog
from spinbench.run.messages import Done, Order
from spinbench.run.plan import Stage
from spinbench.run.runner import StageRunner
from spinbench.run.schedule import Schedule
from spinbench.run.session import Session
from spinbench.run.worker_process import WorkerProcess
from spinbench.training.memory import keeping_freed_memory

_TRIES = 2
# A run that is over by then starts no helper.
_SECONDS_BEFORE_HELPERS = 2.0
_log = logging.getLogger("spinbench")


class Pool:
    """Runs the stages that some goals need, once, in processes that take them as they get ready.

    Each worker process is attended by a thread of this one, and is started only when a stage is
    ready that no other process is free to take.
    """

    def __init__(
        self, session: Session, goals: Sequence[Stage], observer: Callable[[StageEvent], None]
    ) -> None:
        self._session, self._observer = session, observer
        self._backlog = Backlog(Schedule(session, goals))
        self._workers: list[WorkerProcess] = []
        self._threads: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        self._starting = threading.Lock()

    def run_in_workers(self, assignments: Sequence[Assignment]) -> None:
        """This process trains nothing, so no stage can bring it down."""
        with self._stopping_workers():
            for assignment in assignments:
                if self._backlog.wait_for_surplus():
                    self._backlog.add_taker()
                    self._in_background(partial(self._attend, assignment))
            self._backlog.closed.wait()

    def run_here(self, runner: StageRunner, helpers: Sequence[Assignment] = ()) -> None:
        """This process trains from the start, and helpers join it if the run goes on for long.

        A helper is a worker that nobody asked for. The run never waits for one to start, and
        does without one that cannot start, or that finds other data or plugins.
        """
        with self._stopping_workers(), keeping_freed_memory():
            self._backlog.add_taker()
            if helpers:
                self._in_background(partial(self._recruit, helpers))
            stage, done = self._backlog.take(), Done()
            while stage and not done.has_lost_device:
                done = runner.run(stage)
                if done.capture_failure:
                    self._finish_uncompiled(stage, runner.assignment, done.capture_failure)
                stage = self._backlog.take(ended=stage)
            if stage:
                # Only a new process can use the device again, so a worker takes this one's place.
                runner.assignment.require_portable("The device has failed, so a worker must go on")
                self._attend(runner.assignment, first=stage)

    def _recruit(self, helpers: Sequence[Assignment]) -> None:
        self._backlog.closed.wait(_SECONDS_BEFORE_HELPERS)
        for assignment in helpers:
            if example := self._backlog.wait_for_surplus():
                self._backlog.add_taker()
                self._in_background(partial(self._attend_helper, assignment, example))

    def _attend_helper(self, assignment: Assignment, example: Stage) -> None:
        """A helper that drops out still counts as free, so no other is tried in its place."""
        # It reads the data afresh, and they may have changed since this process read them.
        assignment, stage = replace(assignment, rechecks_data=True), None
        try:
            worker = self._start(assignment)
            order = Order(example.name, only_warm_up=True)
            if not (worker and worker.carry_out(order, self._observer)):
                return
            while stage := self._backlog.take(ended=stage):
                worker = self._run_in_worker(stage, assignment, worker)
        except (InputError, OSError) as error:
            _log.warning("A worker dropped out, and the run goes on without it. It said: %s", error)
            if stage:
                self._backlog.give_back(stage)

    def _attend(self, assignment: Assignment, first: Stage | None = None) -> None:
        """Hand stages to a worker, and to those that replace it, until none is left."""
        worker, stage = None, first or self._backlog.take()
        while stage:
            worker = self._run_in_worker(stage, assignment, worker)
            stage = self._backlog.take(ended=stage)

    def _run_in_worker(
        self, stage: Stage, assignment: Assignment, worker: WorkerProcess | None
    ) -> WorkerProcess | None:
        """Returns the worker if it can take another stage.

        A stage whose worker died resumes in a new one, unless it is what kills them.
        """
        for _ in range(_TRIES):
            worker = worker or self._start(assignment)
            if worker is None:
                return None
            done = worker.carry_out(Order(stage.name), self._observer)
            if done and not done.has_lost_device:
                return worker
            worker.dismiss()
            if done and done.capture_failure:
                self._finish_uncompiled(stage, assignment, done.capture_failure)
            if done or self._backlog.closed.is_set():
                return None
            cause, worker = worker.cause_of_death(), None
        status = f"failed in {stage.kind}: its worker ended twice, with {cause}"
        self._session.folder.stage(stage.name).fail(status, status, assignment.attempt)
        self._observer(StageEvent("failed", stage.kind, stage.key, stage.title, message=status))
        return None

    def _finish_uncompiled(self, stage: Stage, assignment: Assignment, reason: str) -> None:
        """In a worker of its own, so that later stages are still compiled."""
        assignment.require_portable("A step cannot become a CUDA graph, so a worker must go on")
        _log.warning(
            "%s: its step cannot become a CUDA graph (%s). A new worker goes on, uncompiled.",
            *(stage.title, reason),
        )
        if worker := self._run_in_worker(stage, replace(assignment, compiled=False), None):
            worker.dismiss()

    def _start(self, assignment: Assignment) -> WorkerProcess | None:
        """None once the pool is stopping."""
        with self._starting:
            if self._backlog.closed.is_set():
                return None
            self._workers.append(WorkerProcess(assignment))
            return self._workers[-1]

    def _in_background(self, work: Callable[[], None]) -> None:
        """An error in the thread stops the pool, which then raises it."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self._backlog.close()

        with self._starting:
            thread = threading.Thread(target=guarded, daemon=True)
            thread.start()
            self._threads.append(thread)

    @contextmanager
    def _stopping_workers(self) -> Iterator[None]:
        try:
            yield
            if self._errors:
                raise self._errors[0]
            self._stop(gently=True)
        except BaseException:
            self._stop(gently=False)
            raise

    def _stop(self, gently: bool) -> None:
        with self._starting:
            self._backlog.close()
        for worker in self._workers:
            if not (gently and worker.has_trained):
                worker.kill()
        for thread in self._threads:
            thread.join()
        # Side by side, since Python takes about a second to exit once it has imported torch.
        with ThreadPoolExecutor(max(1, len(self._workers))) as threads:
            list(threads.map(lambda worker: worker.dismiss(), self._workers))
