"""Worker processes on this machine, which take stages as they become ready."""

import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, cast

from spinbench.contracts.hooks import StageEvent
from spinbench.execution.plan import Stage
from spinbench.execution.session import Session
from spinbench.launch.assignment import Assignment
from spinbench.launch.schedule import Schedule

_TRIES = 2
_SECONDS_TO_EXIT = 30


class _Worker:
    def __init__(self, assignment: Assignment, inbox: "SimpleQueue[tuple[_Worker, Any]]") -> None:
        self.assignment = assignment
        self.stage: Stage | None = None
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "spinbench.launch.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C reaches the parent alone, which then stops the workers.
            start_new_session=True,
        )
        self.send(pickle.dumps(assignment))
        threading.Thread(target=self._relay, args=(inbox,), daemon=True).start()

    def send(self, order: object) -> None:
        # The death of a worker shows in its replies.
        with suppress(OSError):
            stream = cast(IO[bytes], self.process.stdin)
            stream.write(pickle.dumps(order))
            stream.flush()

    def stop(self, patience: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()

    def _relay(self, inbox: "SimpleQueue[tuple[_Worker, Any]]") -> None:
        with cast(IO[bytes], self.process.stdout) as stream, suppress(Exception):
            while True:
                inbox.put((self, pickle.load(stream)))
        inbox.put((self, None))


class Pool:
    """A worker is started for an assignment only once there is a stage for it."""

    def __init__(
        self,
        session: Session,
        assignments: Sequence[Assignment],
        observer: Callable[[StageEvent], None],
    ) -> None:
        self._session, self._observer = session, observer
        self._unstarted = list(assignments)
        self._workers: list[_Worker] = []
        self._inbox: SimpleQueue[tuple[_Worker, Any]] = SimpleQueue()
        self._deaths: Counter[Stage] = Counter()

    def run(self, goals: Sequence[Stage]) -> None:
        schedule = Schedule(self._session, goals)
        try:
            while self._hand_out(schedule):
                self._await_an_end(schedule)
            # Asked to leave, so that their loggers can flush.
            for worker in self._workers:
                worker.send(None)
            for worker in self._workers:
                worker.stop(_SECONDS_TO_EXIT)
        finally:
            for worker in self._workers:
                worker.stop()

    def _hand_out(self, schedule: Schedule) -> bool:
        """Returns whether any worker is busy."""
        idle = [worker for worker in self._workers if worker.stage is None]
        while (idle or self._unstarted) and (stage := schedule.take()):
            if not idle:
                self._workers.append(_Worker(self._unstarted.pop(0), self._inbox))
            worker = idle.pop(0) if idle else self._workers[-1]
            worker.stage = stage
            worker.send(stage.name)
        return any(worker.stage for worker in self._workers)

    def _await_an_end(self, schedule: Schedule) -> None:
        worker, message = self._inbox.get()
        while isinstance(message, StageEvent):
            self._observer(message)
            worker, message = self._inbox.get()
        if isinstance(message, Exception):
            raise message
        stage, worker.stage = worker.stage, None
        if message is None:
            worker.stop(_SECONDS_TO_EXIT)
            self._workers.remove(worker)
            self._unstarted.append(worker.assignment)
        if stage and message is None and not self._gives_up(stage, worker):
            schedule.give_back(stage)
        elif stage:
            schedule.end(stage)

    def _gives_up(self, stage: Stage, worker: _Worker) -> bool:
        """A stage whose worker died resumes in a new one, unless it is what kills them."""
        self._deaths[stage] += 1
        if self._deaths[stage] < _TRIES:
            return False
        code = worker.process.returncode
        cause = f"signal {-code}, perhaps for lack of memory" if code < 0 else f"status {code}"
        status = f"failed in {stage.kind}: its worker ended twice, with {cause}"
        self._session.folder.stage(stage.name).fail(status, status, worker.assignment.attempt)
        self._observer(StageEvent("failed", stage.kind, stage.key, stage.title, message=status))
        return True
