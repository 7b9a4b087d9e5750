"""What a command and its worker processes say to each other, as pickles on the worker's pipes.

The command sends an `Assignment`, then any number of `Order`s, then None. For each order the worker
sends back the stage's `StageEvent`s, and then `Done` or an exception.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Order:
    """Tells a worker to run a stage, or only to get ready for stages like it."""

    stage: str
    only_warm_up: bool = False


@dataclass(frozen=True)
class Done:
    """How running a stage left a process. It is a worker's last reply to an order."""

    has_lost_device: bool = False
    """True if the device now fails every kernel, as it does after a device-side assert."""
    capture_failure: str | None = None
    """Why a step could not become a CUDA graph. Then a new process has to finish the stage."""
