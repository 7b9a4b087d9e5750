"""A worker process, as the command that started it sees it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

from spinbench.contracts.hooks import StageEvent
from spinbench.run.assignment import Assignment
from spinbench.run.messages import Done, Order

_SECONDS_TO_EXIT = 30


class WorkerProcess:
    """A new Python process that carries out orders one at a time.

    It starts from spinbench's own module, so the caller's script needs no main guard.
    """

    def __init__(self, assignment: Assignment) -> None:
        self.has_trained = False
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "spinbench.run.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C reaches the parent alone, which then stops the workers.
            start_new_session=True,
        )
        self._orders = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        # Pickled twice, so that the worker's listening thread need not import torch to read it.
        self._send(pickle.dumps(assignment))

    def carry_out(self, order: Order, observer: Callable[[StageEvent], None]) -> Done | None:
        """Returns None if the process died. Raises the error that it reports, if it does."""
        if not order.only_warm_up:
            self.has_trained = True
        self._send(order)
        while isinstance(reply := self._receive(), StageEvent):
            observer(reply)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def dismiss(self) -> None:
        """Ask it to leave, so that its loggers can flush, and wait until it has."""
        self._send(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self.kill()
        for pipe in (self._orders, self._replies):
            with suppress(OSError):
                pipe.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def cause_of_death(self) -> str:
        code = self._process.returncode
        return f"signal {-code}, perhaps for lack of memory" if code < 0 else f"status {code}"

    def _send(self, message: object) -> None:
        # The death of a worker shows in its replies.
        with suppress(OSError, ValueError):
            self._orders.write(pickle.dumps(message))
            self._orders.flush()

    def _receive(self) -> StageEvent | Done | Exception | None:
        try:
            return cast(StageEvent | Done | Exception, pickle.load(self._replies))
        except (EOFError, pickle.UnpicklingError):
            return None
