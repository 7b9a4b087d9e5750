"""The stages that are left to run, shared between the threads of a pool."""

import threading
from itertools import islice

from spinbench.run.plan import Stage
from spinbench.run.schedule import Schedule


class Backlog:
    """A schedule that several takers can wait on. It closes when every stage has ended."""

    def __init__(self, schedule: Schedule) -> None:
        self.closed = threading.Event()
        self._schedule = schedule
        self._changed = threading.Condition()
        self._takers = self._running = 0

    def add_taker(self) -> None:
        with self._changed:
            self._takers += 1

    def take(self, ended: Stage | None = None) -> Stage | None:
        """Wait for a stage that is ready, after ending the taker's last. None once it is closed."""
        with self._changed:
            if ended is not None:
                self._schedule.end(ended)
                self._running -= 1
                self._changed.notify_all()
            while not self.closed.is_set():
                if stage := self._schedule.take():
                    self._running += 1
                    return stage
                self._wait_or_close()
            return None

    def give_back(self, stage: Stage) -> None:
        """Leave a stage that was taken to the other takers."""
        with self._changed:
            self._schedule.give_back(stage)
            self._running -= 1
            self._changed.notify_all()

    def wait_for_surplus(self) -> Stage | None:
        """Wait until more stages are ready than takers are free, and show one. None once closed."""
        with self._changed:
            while not self.closed.is_set():
                free = self._takers - self._running
                ready = list(islice(iter(self._schedule.take, None), free + 1))
                for stage in ready:
                    self._schedule.give_back(stage)
                if len(ready) > free:
                    return ready[-1]
                if ready:
                    self._changed.wait()
                else:
                    self._wait_or_close()
            return None

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()

    def _wait_or_close(self) -> None:
        """With no stage ready, only one that is running can make another ready."""
        if self._running:
            self._changed.wait()
        else:
            self.close()
