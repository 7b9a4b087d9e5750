"""The errors that users see without a traceback, and the wording that messages share."""

import difflib
import signal
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A suite, an option or a data file is wrong. The message names the cause and the fix."""


class DivergenceError(ArithmeticError):
    """Training blew up, or a network's predictions are not finite."""


class BatchTooLargeError(Exception):
    """A device ran out of memory. The message names the setting to lower."""


class DeviceLostError(Exception):
    """This process can no longer use its device, as after a device-side assert."""


class GraphCaptureError(DeviceLostError):
    """Recording a step as a CUDA graph failed. The process can draw no more random numbers."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or all of them when none is near."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.strip().lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def summarize(error: BaseException) -> str:
    """An exception as one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def enumerated(items: Sequence[object], most: int) -> str:
    """Such as "a, b and 3 more"."""
    named = ", ".join(map(str, items[:most]))
    return named if len(items) <= most else f"{named} and {len(items) - most} more"


def counted(count: int | str, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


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
