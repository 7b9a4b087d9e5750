"""The outcome of one check, and the two checks that priors and models share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from spinbench.errors import summarize
from spinbench.runner.device import choose_device
from spinbench.torch_private import unvalidated_distributions

Computation = Callable[[nn.Module, Tensor], Sequence[Tensor]]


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


def keeps_dtype(module: nn.Module, inputs: Tensor, compute: Computation) -> None:
    for dtype in (torch.float32, torch.float64):
        given = inputs.to(dtype) if inputs.is_floating_point() else inputs
        for result in compute(module.to(dtype), given):
            require(
                result.dtype == dtype,
                f"weights of {dtype} gave a result of {result.dtype}. Convert nothing, and make "
                "new tensors with `like` or `new_*`",
            )


def keeps_device(module: nn.Module, inputs: Tensor, compute: Computation) -> None:
    """Without a GPU, the meta device stands in. It has no values, so some code cannot run there."""
    device = "cuda" if choose_device("auto").type == "cuda" else "meta"
    try:
        with unvalidated_distributions():
            results = compute(module.to(device), inputs.to(device))
    except (NotImplementedError, RuntimeError, TypeError) as error:
        if device == "meta" and not ("device" in str(error) and "cpu" in str(error).lower()):
            raise NotApplicableError("it reads values, and there is no GPU to try it on") from error
        raise WrongError(
            f"it mixes in a CPU tensor ({summarize(error)}). Keep tensors in its state, or make "
            "them with `like` or `new_*`"
        ) from error
    require(all(r.device.type == device for r in results), "a result was moved to the CPU")
