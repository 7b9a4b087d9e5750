"""Whether a computation follows its module to another dtype and device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from spinbench.cli.findings import NotApplicableError, WrongError, require
from spinbench.errors import summarize
from spinbench.run.device import choose_device
from spinbench.torch_private import unvalidated_distributions

Computation = Callable[[nn.Module, Tensor], Sequence[Tensor]]


def keeps_dtype(module: nn.Module, inputs: Tensor, compute: Computation) -> None:
    for dtype in (torch.float32, torch.float64):
        for result in compute(module.to(dtype), inputs.to(dtype)):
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
