"""The losses of one training step, run as written or compiled."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork, sharing_stds
from spinbench.errors import InputError, summarize
from spinbench.metrics.likelihoods import Likelihood
from spinbench.torch_private import allowing_recompiles

Penalty = Callable[[], Tensor] | None

# torch falls back to running a function as written after 8 variants, and a suite has one for each
# model, prior and kind of stage.
_VARIANTS = 256


class Step:
    """Leaves a batch's gradients on `module`, and returns its mean NLL and its penalty.

    Batches of `compiled_rows` rows go through `torch.compile`. The code is keyed by the
    architecture and not by the weights, so other seeds and pruning steps use it again.
    """

    def __init__(
        self,
        module: nn.Module,
        likelihood: Likelihood,
        penalty: Penalty,
        compiled_rows: int | None = None,
    ) -> None:
        self._module, self._likelihood, self._penalty = module, likelihood, penalty
        self._compiled_rows = compiled_rows
        self._bayesian = [part for part in module.modules() if isinstance(part, BayesianNetwork)]

    def __call__(self, inputs: Tensor, targets: Tensor, ramp: Tensor | None = None) -> Tensor:
        """`ramp` scales the penalty in the gradients, and not in what is returned.

        Copy the result before the next step, as a CUDA graph writes over it.
        """
        arguments = (self._module, self._likelihood, self._penalty, inputs, targets, ramp)
        if len(inputs) != self._compiled_rows:
            with sharing_stds(self._bayesian):
                loss, parts = _losses(*arguments)
            loss.backward()
            return parts
        torch.compiler.cudagraph_mark_step_begin()
        with allowing_recompiles(_VARIANTS):
            loss, parts = _compiled(inputs.device.type)(*arguments)
        loss.backward()
        return parts


def check_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:
        raise InputError(
            f"--compile: torch.compile does not work here ({summarize(error)}). "
            "It needs a C++ compiler, and Triton for a GPU. Install them, or drop the flag."
        ) from error


def _losses(
    module: nn.Module,
    likelihood: Likelihood,
    penalty: Penalty,
    inputs: Tensor,
    targets: Tensor,
    ramp: Tensor | None,
) -> tuple[Tensor, Tensor]:
    nll = likelihood.loss(module(inputs), targets)
    extra = penalty() if penalty else nll.new_zeros(())
    loss = nll + (extra if ramp is None else extra * ramp)
    return loss, torch.stack([nll.detach(), extra.detach()])


@cache
def _compiled(device_type: str) -> Callable[..., tuple[Tensor, Tensor]]:
    if device_type == "cuda":
        return torch.compile(_losses, mode="reduce-overhead", dynamic=False)
    # The compiler's own generator is far slower on a CPU than torch's.
    return torch.compile(_losses, options={"fallback_random": True}, dynamic=False)
