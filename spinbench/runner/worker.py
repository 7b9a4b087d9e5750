"""A worker process, from both of its ends. They talk in pickles, on the worker's pipes.

The command sends an `Assignment`, and then orders. For each order the worker sends back the stage's
`StageEvent`s, and then None or an exception. It ends when its input closes, however that happens.
"""

import atexit
import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from spinbench.contracts.plugin import StageEvent
from spinbench.errors import DeviceLostError, InputError
from spinbench.runner.device import choose_device
from spinbench.runner.executor import Assignment, Executor, Observer
from spinbench.runner.plan import Stage
from spinbench.runner.session import Session
from spinbench.training.memory import keeping_freed_memory

_SECONDS_TO_EXIT = 30


class WorkerDiedError(Exception):
    """A worker ended without an answer. The message says how."""


class WorkerProcess:
    """A new Python process that runs stages one at a time.

    It starts from spinbench's own module, so the caller's script needs no main guard.
    """

    def __init__(self, assignment: Assignment, observer: Observer) -> None:
        self._observer, self.has_trained = observer, False
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(assignment.threads))
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C reaches the parent alone, which then stops the workers.
            start_new_session=True,
        )
        self._send(assignment)

    def run(self, stage: Stage, only_warm_up: bool = False) -> None:
        """As `Executor.run`. Warming up reads the stage's data, and makes the slow imports."""
        self.has_trained |= not only_warm_up
        self._send((stage.name, only_warm_up))
        try:
            while isinstance(reply := pickle.load(self.process.stdout), StageEvent):
                self._observer(reply)
        except (EOFError, pickle.UnpicklingError):
            code = self.process.wait()
            how = f"signal {-code}, perhaps for lack of memory" if code < 0 else f"status {code}"
            raise WorkerDiedError(how) from None
        if reply:
            raise reply

    def dismiss(self) -> None:
        """Ask it to leave, so that its loggers can flush, and wait until it has."""
        self._send(None)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_EXIT)
        self.process.kill()
        with suppress(OSError, ValueError):
            self.process.communicate()

    def _send(self, message: object) -> None:
        # The death of a worker shows in its replies.
        with suppress(OSError, ValueError):
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()


def serve() -> None:
    """What a worker runs."""
    atexit.register(gc.freeze)  # For a quicker exit, as in the command.
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    # What a plugin prints must not get into the replies.
    os.dup2(2, 1)
    orders: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()

    def reply(message: object) -> None:
        try:
            replies.write(pickle.dumps(message))
        except BrokenPipeError:
            os._exit(1)

    try:
        _carry_out(orders.get(), iter(orders.get, None), reply)
    except (InputError, OSError, DeviceLostError) as error:
        reply(error)


def _carry_out(
    assignment: Assignment, orders: Iterable[tuple[str, bool]], reply: Callable[[object], None]
) -> None:
    # The command has already given every warning about the suite and its data.
    logging.disable(logging.WARNING)
    choose_device(assignment.device)
    session, prepared = Session(assignment.request), assignment.request.splits or {}
    executor = Executor(session, assignment, reply)
    with keeping_freed_memory():
        for name, only_warm_up in orders:
            stage = session.stage_named(name)
            for ref in stage.splits.values():
                if session.catalog.fingerprint(ref) != prepared[ref.id].fingerprint:
                    raise InputError(
                        f"{ref.task.name} ({ref.title}): is not what it was when the command "
                        "began. Give every process and node the same data, and repeat the command."
                    )
            if only_warm_up:
                session.operations(stage)
            else:
                logging.disable(logging.NOTSET)
                executor.run(stage)
            reply(None)


def _listen(orders: "SimpleQueue[Any]") -> None:
    # Apart from sys.stdin, whose lock would hold up the interpreter's exit.
    stream = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    try:
        while True:
            orders.put(pickle.load(stream))
    finally:
        os._exit(1)
