"""One training step, in two forms: as written, and as tensor operations that can be compiled.

A call is step `number`, counted from 0, and returns the batch's mean NLL and its penalty.
`schedule` has a row for each step, with all that differs from one to the next. `traceable` is the
same step given that row, after an ordinary call. `python_objects` is what spinbench did not write.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork, sharing_stds
from spinbench.contracts.method import Update
from spinbench.metrics.likelihoods import Likelihood
from spinbench.training.optimizer import ScheduledOptimizer


class GradientStep:
    """The optimiser's step on the NLL plus a penalty, which rises over `warmup_steps`."""

    def __init__(
        self,
        module: nn.Module,
        likelihood: Likelihood,
        penalty: Callable[[], Tensor] | None,
        optimizer: ScheduledOptimizer,
        warmup_steps: float = 0.0,
        output_penalty: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._module, self._likelihood, self._penalty = module, likelihood, penalty
        self._optimizer, self._warmup_steps = optimizer, warmup_steps
        self._output_penalty = output_penalty
        self._bayesian = [part for part in module.modules() if isinstance(part, BayesianNetwork)]

    def __call__(self, inputs: Tensor, targets: Tensor, number: int) -> Tensor:
        loss, parts = self._losses(inputs, targets, self._penalty_weight(number))
        loss.backward()
        self._optimizer.step(number)
        return parts

    def schedule(self, numbers: range) -> Tensor:
        rate = self._optimizer.rate_factor
        return torch.tensor([(rate(number), self._penalty_weight(number)) for number in numbers])

    def traceable(self, inputs: Tensor, targets: Tensor, scheduled: Tensor) -> Tensor:
        loss, parts = self._losses(inputs, targets, scheduled[1])
        self._optimizer.traceable_step(loss, scheduled[0])
        return parts

    def python_objects(self) -> list[object]:
        return [self._module, self._penalty, self._output_penalty]

    def _penalty_weight(self, number: int) -> float:
        return min(1.0, number / self._warmup_steps) if self._warmup_steps else 1.0

    def _losses(
        self, inputs: Tensor, targets: Tensor, weight: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """`weight` scales the penalty in the loss, and not in the two parts that are reported."""
        with sharing_stds(self._bayesian):
            outputs = self._module(inputs)
            nll = self._likelihood.loss(outputs, targets)
            penalty = self._penalty() if self._penalty else nll.new_zeros(())
            if self._output_penalty:
                penalty = penalty + self._output_penalty(outputs)
        return nll + penalty * weight, torch.stack([nll.detach(), penalty.detach()])


class MethodStep:
    """A method's own update, over a training of `steps` steps."""

    def __init__(self, module: nn.Module, update: Update, steps: int) -> None:
        self._module, self._update, self._steps = module, update, steps

    def __call__(self, inputs: Tensor, targets: Tensor, number: int) -> Tensor:
        return self.traceable(inputs, targets, torch.full((), number, device=inputs.device))

    def schedule(self, numbers: range) -> Tensor:
        return torch.arange(numbers.start, numbers.stop)

    def traceable(self, inputs: Tensor, targets: Tensor, scheduled: Tensor) -> Tensor:
        return self._update(inputs, targets, scheduled, self._steps).detach()

    def python_objects(self) -> list[object]:
        return [self._module, self._update]


Step = GradientStep | MethodStep
