"""The program that a worker process runs. `messages` describes what it reads and writes."""

import atexit
import gc
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from spinbench.errors import InputError
from spinbench.run.messages import Done


def main() -> None:
    atexit.register(gc.freeze)  # For a quicker exit, as in the command.
    replies = os.fdopen(os.dup(1), "wb")
    # What a plugin prints must not get into the replies.
    os.dup2(2, 1)
    orders: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()

    def reply(message: object) -> None:
        try:
            replies.write(pickle.dumps(message))
            replies.flush()
        except BrokenPipeError:
            os._exit(1)

    try:
        _serve(orders, reply)
    except (InputError, OSError) as error:
        reply(error)


def _serve(orders: "SimpleQueue[Any]", reply: Callable[[object], None]) -> None:
    # Imported only now that `_listen` is watching the parent, since torch takes seconds.
    from spinbench.run.device import choose_device
    from spinbench.run.runner import StageRunner, stages_by_name
    from spinbench.run.session import Session
    from spinbench.training.memory import keeping_freed_memory

    assignment = pickle.loads(orders.get())
    # The command has already given every warning about the suite and its data.
    logging.disable(logging.WARNING)
    choose_device(assignment.device)
    session = Session(assignment.request)
    runner, planned = StageRunner(session, assignment, reply), stages_by_name(session)
    with keeping_freed_memory():
        while order := orders.get():
            if order.only_warm_up:
                runner.warm_up(planned(order.stage))
                reply(Done())
            else:
                logging.disable(logging.NOTSET)
                reply(runner.run(planned(order.stage)))


def _listen(orders: "SimpleQueue[Any]") -> None:
    """However the parent ends, even by `kill -9`, its pipe closes, and that ends this process."""
    # Apart from sys.stdin, whose lock would hold up the interpreter's exit.
    stream = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    try:
        while True:
            orders.put(pickle.load(stream))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
