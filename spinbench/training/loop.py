"""The training loop of dense training, fine-tuning and inference alike."""

import json
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.sampling import seed_generators
from spinbench.bayes.selection import freeze_outside
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.method import Update
from spinbench.data.batches import TrainingBatches
from spinbench.errors import DivergenceError
from spinbench.hashing import derive_seed
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.store.tensors import read_tensors, write_tensors
from spinbench.training.compiling import CompiledStep, repays_compiling
from spinbench.training.optimizer import ScheduledOptimizer
from spinbench.training.step import GradientStep, MethodStep, Step

Epoch = dict[str, float]

# A loss this many times that of the first step has blown up, even if it is still finite.
_BLOW_UP, _LARGEST_LOSS = 1e4, 1e30


@dataclass(frozen=True)
class Objective:
    """What differs between the kinds of training."""

    validation_nll: Callable[[], float]
    penalty: Callable[[], Tensor] | None = None
    scales: Iterable[Tensor] = ()
    scale_lr: float | None = None
    after_step: Callable[[int, int], None] | None = None
    """Called with the step's number, and the number of steps in all."""
    stop_at: float = -math.inf
    """Training ends at the first validation NLL that is at most this."""
    validates_each_pass: bool = False
    """Otherwise only an epoch's last pass over the data is validated."""
    penalty_warmup: float = 0.0
    """The share of the steps over which the penalty's weight rises from 0 to 1."""
    update: Update | None = None
    """A method's own step, in place of the loss and the optimiser."""
    steps_per_batch: int = 1
    rate_share: float = 1.0
    """Multiplies every learning rate."""
    output_penalty: Callable[[Tensor], Tensor] | None = None
    epoch: Callable[[int], tuple[float, float]] | None = None
    """A method's own epoch, by its number, in place of the batches and the steps."""


@dataclass
class History:
    """The course of one training.

    Each epoch has `nll`, `kl` (the penalty at its full weight), `validation_nll` and `seconds`.
    Where an epoch is validated several times, its `validation_nll` is the one that `keep` chooses.
    """

    epochs: list[Epoch] = field(default_factory=list)
    kept: int = 0
    first_loss: float = 0.0
    compiled: bool = False


@dataclass(frozen=True)
class Loop:
    """Trains one module, an epoch at a time, with a checkpoint after each.

    Every epoch seeds itself from `stream`, so a resumed run repeats an undisturbed one.
    """

    batches: TrainingBatches
    stream: tuple[object, ...]
    checkpoint: Path
    on_epoch: Callable[[History], None]
    compiled: bool | None = False
    """None compiles where that repays the time that it takes."""

    def train(self, module: nn.Module, objective: Objective) -> History:
        """Train `module` in place, and leave it at the epoch that `settings.keep` chooses."""
        settings = self.batches.settings
        if settings.freeze and settings.layers:
            _freeze_plain_networks(module, settings.layers)
        step, optimizer = (None, None) if objective.epoch else self.make_step(module, objective)
        history, best = self._resume(module, optimizer)
        keeps_best = settings.keep == "best" and optimizer is not None
        validated: list[float] = []

        def validate() -> bool:
            """Notes the best state so far. Returns whether training should go on."""
            nll = objective.validation_nll()
            earlier = [history.epochs[history.kept]["validation_nll"]] if history.epochs else []
            if keeps_best and nll < min(earlier + validated, default=math.inf):
                best.update({name: value.clone() for name, value in self._state(module).items()})
            validated.append(nll)
            return nll > objective.stop_at

        while not self._finished(history, objective):
            began, number = time.perf_counter(), len(history.epochs)
            validated.clear()
            between_passes = validate if objective.validates_each_pass else None
            nll, kl, first_loss = self.epoch(module, objective, step, number, between_passes)
            history.compiled |= isinstance(step, CompiledStep) and step.is_in_use
            if number == 0:
                history.first_loss = first_loss
            if not nll + kl <= _BLOW_UP * max(1.0, abs(history.first_loss)):
                raise self._diverged("the loss", number, nll + kl)
            validate()
            if not math.isfinite(validated[-1] + nll + kl):
                raise self._diverged("the validation NLL", number, validated[-1])

            validation_nll = min(validated) if keeps_best else validated[-1]
            seconds = time.perf_counter() - began
            history.epochs.append(
                {"nll": nll, "kl": kl, "validation_nll": validation_nll, "seconds": seconds}
            )
            if not keeps_best or validation_nll < history.epochs[history.kept]["validation_nll"]:
                history.kept = number
            moments = optimizer.state() if optimizer else {}
            groups = {"module": self._state(module), "optimizer": moments, "best": best}
            write_tensors(self.checkpoint, groups, {"history": vars(history)})
            self.on_epoch(history)
        if best:
            module.load_state_dict(module.state_dict() | best)
        return history

    def make_step(
        self, module: nn.Module, objective: Objective
    ) -> tuple[Step | CompiledStep, ScheduledOptimizer | None]:
        settings, steps, optimizer = self.batches.settings, self._steps(objective), None
        step: Step
        if objective.update:
            step = MethodStep(module, objective.update, steps)
        else:
            optimizer = ScheduledOptimizer(
                module, settings, steps, objective.scales, objective.scale_lr, objective.rate_share
            )
            likelihood, warmup = likelihood_of(self.batches.info), objective.penalty_warmup * steps
            step = GradientStep(
                module, likelihood, objective.penalty, optimizer, warmup, objective.output_penalty
            )
        compiled = self.compiled
        if compiled is None:
            plain = not (objective.penalty or objective.update)
            compiled = repays_compiling(module, self.batches.data.device, steps, plain)
        if compiled:
            return CompiledStep(step, self.batches.sizes[0], objective.after_step), optimizer
        return step, optimizer

    def epoch(
        self,
        module: nn.Module,
        objective: Objective,
        step: Step | CompiledStep | None,
        number: int,
        between_passes: Callable[[], bool] | None = None,
    ) -> tuple[float, float, float]:
        """One epoch. Returns its mean NLL, its mean penalty, and the loss of its first step.

        `between_passes` ends the epoch early by returning False.
        """
        torch.manual_seed(derive_seed(*self.stream, "noise", number))
        if step is None:
            assert objective.epoch
            nll, penalty = objective.epoch(number)
            # It has no first step to measure a blow-up against.
            return nll, penalty, _LARGEST_LOSS
        batches = self.batches.epoch(derive_seed(*self.stream, "batches", number))
        repeats, steps = objective.steps_per_batch, self._steps(objective)
        sizes = [size for size in self.batches.sizes for _ in range(repeats)]
        device = self.batches.data.device
        positions = range(number * len(sizes), (number + 1) * len(sizes))
        if isinstance(step, CompiledStep):
            step.begin_epoch(positions, device)
        # One table, as many small tensors that outlive their steps would fragment the heap.
        losses = torch.empty(len(sizes), 2, device=device)
        module.train()
        repeated = (batch for batch in batches for _ in range(repeats))
        steps_per_pass, done = len(sizes) // self.batches.settings.passes, 0
        for position, (inputs, targets), row in zip(positions, repeated, losses, strict=True):
            if between_passes and done and done % steps_per_pass == 0:
                if not between_passes():
                    break
                # Predicting seeds the generator, so each pass would repeat the last one's dropout.
                seed_generators(derive_seed(*self.stream, "noise", number, done), device)
            row.copy_(step(inputs, targets, position))
            if objective.after_step:
                objective.after_step(position, steps)
            done += 1
        # The steps' only read from the device.
        table = losses[:done].cpu().double()
        rows = torch.tensor(sizes[:done]).double()
        mean_loss, mean_penalty = (rows @ table / rows.sum()).tolist()
        return mean_loss, mean_penalty, table[0].sum().item()

    def _state(self, module: nn.Module) -> dict[str, Tensor]:
        """Without a model's frozen weights, which a resumed stage starts from anyway."""
        frozen = {name for name, p in module.named_parameters() if not p.requires_grad}
        left_out = _model_names(frozen) if self.batches.settings.freeze else ()
        return {name: value for name, value in module.state_dict().items() if name not in left_out}

    def _steps(self, objective: Objective) -> int:
        return self.batches.settings.epochs * len(self.batches.sizes) * objective.steps_per_batch

    def _finished(self, history: History, objective: Objective) -> bool:
        epochs = history.epochs
        recovered = bool(epochs) and epochs[-1]["validation_nll"] <= objective.stop_at
        return recovered or len(epochs) == self.batches.settings.epochs

    def _resume(
        self, module: nn.Module, optimizer: ScheduledOptimizer | None
    ) -> tuple[History, dict[str, Tensor]]:
        try:
            groups, notes = read_tensors(self.checkpoint)
        except (FileNotFoundError, SafetensorError, json.JSONDecodeError, KeyError):
            return History(), {}
        stored = _model_names(groups["module"])
        if not _model_names(self._state(module)) <= stored <= _model_names(module.state_dict()):
            # An upgraded library has renamed them, and the optimiser's state goes by position.
            return History(), {}
        module.load_state_dict(module.state_dict() | groups["module"])
        if optimizer:
            optimizer.load_state(groups.get("optimizer", {}))
        return History(**notes["history"]), groups.get("best", {})

    def _diverged(self, what: str, number: int, value: float) -> DivergenceError:
        outcome = f"grew to {value:.2g}" if math.isfinite(value) else "stopped being finite"
        return DivergenceError(f"{what} {outcome} in epoch {number + 1}")


def _model_names(names: Iterable[str]) -> set[str]:
    return {name for name in names if "model" in name.split(".")}


def _freeze_plain_networks(module: nn.Module, layers: list[str]) -> None:
    """A Bayesian network has frozen its own layers when it was built."""
    if isinstance(module, TaskNetwork):
        freeze_outside(module, layers)
    elif not isinstance(module, BayesianNetwork):
        for child in module.children():
            _freeze_plain_networks(child, layers)
