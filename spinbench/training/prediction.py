"""Running a module's draws over whole splits."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from spinbench.bayes.network import evaluating


def predict(
    module: nn.Module,
    draws: Callable[[], Iterable[Callable[[Tensor], Tensor]]],
    inputs: Sequence[Tensor],
    batch_size: int,
) -> list[Tensor]:
    """For each of `inputs`, outputs of shape `(draws, rows, ...)` on the CPU.

    One draw serves every row of every input, so the batch size cannot change the result.
    """
    outputs: list[list[Tensor]] = [[] for _ in inputs]
    with evaluating(module), torch.no_grad():
        for draw in draws():
            for collected, rows in zip(outputs, inputs, strict=True):
                collected.append(torch.cat([draw(batch) for batch in rows.split(batch_size)]).cpu())
    return [torch.stack(collected) for collected in outputs]
