"""How a stage's failure travels to the stages that need it."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spinbench.errors import BatchTooLargeError, DivergenceError, InputError, summarize
from spinbench.store.records import Failure

_DIVERGENCE_HINTS = {
    "dense": "Lower dense.lr.",
    "prune": "Lower finetune.lr.",
    "fit": "Lower fit.lr (a sampler's step_size), or widen the prior: a narrow one is too stiff.",
    "tune": "List lower rates or wider priors under tune.",
    "evaluate": "Check the fit's learning rate, and the data for extreme values.",
}


class StageFailedError(Exception):
    """A stage, or one that it needed, has no result."""

    def __init__(self, failure: Failure, log: str) -> None:
        super().__init__(failure.status)
        self.failure, self.log = failure, log


class PluginExitError(InputError):
    """A plugin tried to end the process."""


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Turn a plugin's `sys.exit` into an error, so that it cannot pass for a finished run."""
    try:
        yield
    except SystemExit as stop:
        frames = [frame for frame, _ in traceback.walk_tb(stop.__traceback__)]
        handlers = [
            getattr(signal.getsignal(number), "__code__", None) for number in signal.Signals
        ]
        if any(frame.f_code in handlers for frame in frames):
            # Not a plugin's doing: the program that called us was told to stop.
            raise
        code = frames[-1].f_code
        file = Path(code.co_filename).name
        raise PluginExitError(
            f"{file} called sys.exit({stop.code!r}) in {code.co_name}. A plugin must return, or "
            "raise an exception."
        ) from stop


def status_of(kind: str, error: Exception) -> str:
    """The sentence that a row shows when a stage of this kind raised `error`."""
    if isinstance(error, DivergenceError):
        return f"diverged in {kind}: {error}. {_DIVERGENCE_HINTS[kind]}"
    is_explained = isinstance(error, BatchTooLargeError | PluginExitError)
    return f"failed in {kind}: {error if is_explained else summarize(error)}"
