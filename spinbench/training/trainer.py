"""The training loop and the training data, as a method is handed them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.method import Update
from spinbench.contracts.settings import FitSettings
from spinbench.data.batches import DeviceSplit
from spinbench.metrics.likelihoods import Likelihood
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
    validation_data: DeviceSplit | None = None

    def train(
        self,
        module: nn.Module,
        *,
        penalty: Callable[[], Tensor] | None = None,
        scales: Iterable[Tensor] = (),
        update: Update | None = None,
        after_step: Callable[[int, int], None] | None = None,
        steps_per_batch: int = 1,
        rate_share: float = 1.0,
    ) -> None:
        if update and (penalty or scales):
            raise ValueError(
                "an update replaces the loss and the optimiser: drop penalty and scales"
            )
        self._require_the_named_layers(module)
        objective = Objective(
            lambda: self.validation_nll(module),
            penalty,
            scales,
            self.settings.scale_lr,
            penalty_warmup=self.settings.kl_warmup,
            update=update,
            after_step=after_step,
            steps_per_batch=steps_per_batch,
            rate_share=rate_share,
        )
        self.run_loop(module, objective)

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self.data.in_order(size)

    def validation_inputs(self, rows: int) -> Tensor:
        inputs, _ = next((self.validation_data or self.data).in_order(rows))
        return inputs

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.likelihood.loss(outputs, targets)

    def _require_the_named_layers(self, module: nn.Module) -> None:
        """A method that knows nothing of `layers` would make other layers Bayesian in silence."""
        for part in module.modules():
            if self.settings.layers and isinstance(part, BayesianNetwork) and part.layers is None:
                raise ValueError("the method ignores fit.layers. Pass it on to BayesianNetwork")
