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
from spinbench.bayes.selection import freeze_outside
from spinbench.contracts.method import Update
from spinbench.contracts.wrapper import ModelWrapper
from spinbench.data.batches import TrainingBatches
from spinbench.errors import DivergenceError
from spinbench.hashing import derive_seed
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.store.tensors import read_tensors, write_tensors
from spinbench.training.optimizer import ScheduledOptimizer
from spinbench.training.step import Step

Epoch = dict[str, float]

# A loss this many times that of the first step has blown up, even if it is still finite.
_BLOW_UP = 1e4


@dataclass(frozen=True)
class Objective:
    """What differs between the kinds of training."""

    validation_nll: Callable[[], float]
    penalty: Callable[[], Tensor] | None = None
    scales: Iterable[Tensor] = ()
    scale_lr: float | None = None
    after_step: Callable[[], None] | None = None
    stop_at: float = -math.inf
    """Training ends with the first epoch whose validation NLL is at most this."""
    penalty_warmup: float = 0.0
    """The share of the steps over which the penalty's weight rises from 0 to 1."""
    update: Update | None = None
    """A method's own step, in place of the loss and the optimiser."""


@dataclass
class History:
    """Each epoch's `nll`, `kl` (the penalty, at its full weight), `validation_nll`, `seconds`."""

    epochs: list[Epoch] = field(default_factory=list)
    kept: int = 0
    first_loss: float = 0.0


@dataclass(frozen=True)
class Loop:
    """Every epoch seeds itself from `stream`, so a resumed run repeats an undisturbed one."""

    batches: TrainingBatches
    stream: tuple[object, ...]
    checkpoint: Path
    on_epoch: Callable[[History], None]
    compiled: bool = False

    def train(self, module: nn.Module, objective: Objective) -> History:
        """Train `module` in place, and leave it at the epoch that `settings.keep` chooses."""
        settings, steps = self.batches.settings, len(self.batches.sizes)
        if settings.freeze and settings.layers:
            _freeze_plain_networks(module, settings.layers)
        optimizer = None
        if objective.update is None:
            optimizer = ScheduledOptimizer(
                module, settings, steps * settings.epochs, objective.scales, objective.scale_lr
            )
        history, best = self._resume(module, optimizer)
        while not self._finished(history, objective):
            began, number = time.perf_counter(), len(history.epochs)
            nll, kl, first_loss = self.epoch(module, objective, optimizer, number)
            if number == 0:
                history.first_loss = first_loss
            if not nll + kl <= _BLOW_UP * max(1.0, abs(history.first_loss)):
                raise self._diverged("the loss", number, nll + kl)
            validation_nll = objective.validation_nll()
            if not math.isfinite(validation_nll + nll + kl):
                raise self._diverged("the validation NLL", number, validation_nll)

            if settings.keep == "last" or objective.update:
                history.kept = number
            elif number == 0 or validation_nll < history.epochs[history.kept]["validation_nll"]:
                history.kept = number
                best = {name: value.clone() for name, value in module.state_dict().items()}
            seconds = time.perf_counter() - began
            history.epochs.append(
                {"nll": nll, "kl": kl, "validation_nll": validation_nll, "seconds": seconds}
            )
            moments = optimizer.state() if optimizer else {}
            groups = {"module": module.state_dict(), "optimizer": moments, "best": best}
            write_tensors(self.checkpoint, groups, {"history": vars(history)})
            self.on_epoch(history)
        if best:
            module.load_state_dict(best)
        return history

    def epoch(
        self,
        module: nn.Module,
        objective: Objective,
        optimizer: ScheduledOptimizer | None,
        number: int,
    ) -> tuple[float, float, float]:
        """One pass. Returns its mean NLL, its mean penalty, and the loss of its first step."""
        torch.manual_seed(derive_seed(*self.stream, "noise", number))
        batches = self.batches.epoch(derive_seed(*self.stream, "batches", number))
        sizes, likelihood = self.batches.sizes, likelihood_of(self.batches.info)
        step = Step(module, likelihood, objective.penalty, sizes[0] if self.compiled else None)
        steps = len(sizes) * self.batches.settings.epochs
        rising = objective.penalty_warmup * steps
        device, first = self.batches.data.device, number * len(sizes)
        # One table, as many small tensors that outlive their steps would fragment the heap.
        losses = torch.empty(len(sizes), 2, device=device)
        module.train()
        for position, (inputs, targets) in enumerate(batches, first):
            if objective.update:
                losses[position - first] = objective.update(
                    inputs, targets, position, steps
                ).detach()
            elif optimizer:
                # A tensor, as a compiled step would be compiled again for each new number.
                ramp = torch.full((), min(1, position / rising), device=device) if rising else None
                losses[position - first] = step(inputs, targets, ramp)
                optimizer.step(position)
            if objective.after_step:
                objective.after_step()
        # The epoch's only read from the device.
        table = losses.cpu().double()
        rows = torch.tensor(sizes).double()
        mean_loss, mean_penalty = (rows @ table / rows.sum()).tolist()
        return mean_loss, mean_penalty, table[0].sum().item()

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
        if _model_names(groups["module"]) != _model_names(module.state_dict()):
            # An upgraded library has renamed them, and the optimiser's state goes by position.
            return History(), {}
        module.load_state_dict(groups["module"])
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
    if isinstance(module, ModelWrapper):
        freeze_outside(module, layers)
    elif not isinstance(module, BayesianNetwork):
        for child in module.children():
            _freeze_plain_networks(child, layers)
