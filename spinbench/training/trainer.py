"""The training loop and the training data, as a method is handed them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from spinbench.data.batches import DeviceSplit
from spinbench.metrics.likelihoods import Likelihood
from spinbench.settings import FitSettings
from spinbench.training.loop import Objective


@dataclass(frozen=True)
class LoopTrainer:
    """The `Trainer` of a run."""

    settings: FitSettings
    data: DeviceSplit
    observations: int
    likelihood: Likelihood
    run_loop: Callable[[nn.Module, Objective], object]
    """Trains a module under `settings`, from its checkpoint if it has one."""
    validation_nll: Callable[[nn.Module], float]

    def train(
        self,
        module: nn.Module,
        *,
        penalty: Callable[[], Tensor] | None = None,
        scales: Iterable[Tensor] = (),
    ) -> None:
        objective = Objective(
            lambda: self.validation_nll(module),
            penalty,
            scales,
            self.settings.scale_lr,
            penalty_warmup=self.settings.kl_warmup,
        )
        self.run_loop(module, objective)

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self.data.in_order(size)

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.likelihood.loss(outputs, targets)
