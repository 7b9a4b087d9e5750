"""The errors that users see without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A suite, an option or a data file is wrong. The message names the cause and the fix."""


class DivergenceError(ArithmeticError):
    """Training blew up, or a network's predictions are not finite."""


class BatchTooLargeError(Exception):
    """A device ran out of memory. The message names the setting to lower."""


class GraphCaptureError(Exception):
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
