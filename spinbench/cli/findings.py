"""The outcome of one check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from spinbench.errors import summarize


class WrongError(Exception):
    """The plugin breaks its contract. The message says how, and what to do."""


class NotApplicableError(Exception):
    """The check does not apply. The message says why."""


@dataclass(frozen=True)
class Finding:
    """One line of what `check` prints."""

    verdict: Literal["ok", "skipped", "FAILED"]
    title: str
    reason: str = ""

    def __str__(self) -> str:
        line = f"{self.verdict:8} {self.title}"
        return f"{line}: {self.reason}" if self.reason else line


def attempt(title: str, check: Callable[[], object]) -> Finding:
    torch.manual_seed(0)
    try:
        with torch.enable_grad():
            check()
    except NotApplicableError as reason:
        return Finding("skipped", title, str(reason))
    except WrongError as reason:
        return Finding("FAILED", title, str(reason))
    except Exception as error:
        return Finding("FAILED", title, f"it raised {summarize(error)}")
    return Finding("ok", title)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise WrongError(reason)
