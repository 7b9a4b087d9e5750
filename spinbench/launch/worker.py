"""A worker process. It reads an Assignment and then stage names, and writes back what happens.

Both streams are pickles between a parent and its own child.
"""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any

from spinbench.errors import InputError


def main() -> None:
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
        with pickle.loads(orders.get()).runner(reply) as run:
            while name := orders.get():
                run(name)
                reply(name)
    except (InputError, OSError) as error:
        reply(error)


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
