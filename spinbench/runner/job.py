"""What a running stage works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from spinbench.bayes.batch_norm import hold_statistics
from spinbench.bayes.task_network import TaskNetwork
from spinbench.runner.context import FittedRow, RowContext
from spinbench.runner.features import FeatureStore, Layers
from spinbench.runner.plan import Stage
from spinbench.runner.session import Session
from spinbench.store.records import Failure, StageRecord
from spinbench.store.stage import StageFolder
from spinbench.store.tensors import Groups, read_tensors, write_tensors
from spinbench.torch_private import BatchNorm
from spinbench.training.loop import History, Loop, Objective
from spinbench.training.memory import explaining_out_of_memory


class StageFailedError(Exception):
    """A stage, or one that it needed, has no result."""

    def __init__(self, failure: Failure, log: str) -> None:
        super().__init__(failure.status)
        self.failure, self.log = failure, log


@dataclass
class Job:
    """One stage while it runs: its way to earlier stages and to the loop, and its clock."""

    stage: Stage
    session: Session
    device: torch.device
    finish: Callable[[Stage], StageRecord]
    """Runs another stage unless it is stored, and returns its record."""
    compiled: bool | None = False
    on_epoch: Callable[[History], None] = lambda _: None
    histories: list[History] = field(default_factory=list)
    compiled_a_function: bool = False
    read_inputs: bool = False
    """Whether a prior has asked for the training inputs."""
    _used: list[StageRecord] = field(default_factory=list)
    _clock_start: float = field(default_factory=time.perf_counter)

    @property
    def folder(self) -> StageFolder:
        return self.session.folder.stage(self.stage.name)

    @cached_property
    def context(self) -> RowContext:
        experiment = self.stage.experiment
        return RowContext(
            model=experiment.model.plugin,
            info=self.session.info(self.stage),
            settings=experiment.settings,
            noise_std=experiment.task.plugin.known_noise_std(),
            catalog=self.session.catalog,
            find_split=self.stage.splits.__getitem__,
            device=self.device,
            stream=(experiment.seed, self.stage.kind),
            feature_store=FeatureStore(experiment.model.in_keys, self.session.folder.features),
        )

    def reseed(self, *parts: object) -> None:
        torch.manual_seed(self.context.seed(*parts))

    def need(self, stage: Stage) -> StageRecord:
        """The record of a stage whose cost counts towards this one's."""
        began = time.perf_counter()
        self._used.append(self.finish(stage))
        self._clock_start += time.perf_counter() - began
        return self._used[-1]

    def costs(self) -> dict[str, float]:
        """The seconds of this stage and of each one that it needed, by key."""
        trained = sum(epoch["seconds"] for history in self.histories for epoch in history.epochs)
        own = time.perf_counter() - self._clock_start + trained
        earlier = {key: cost for record in self._used for key, cost in record.seconds.items()}
        return {**earlier, self.stage.key: round(own, 4)}

    def load(self, stage: Stage) -> dict[str, dict[str, Tensor]]:
        return read_tensors(self.session.folder.stage(stage.name).weights)[0]

    def save(self, groups: Groups) -> None:
        write_tensors(self.folder.weights, groups)

    def network_of(self, stage: Stage) -> TaskNetwork:
        """A new copy of the network that a dense, prune or search stage left."""
        return self.context.stored_network(self.load(stage)["module"])

    def fitted_in(self, fit: Stage) -> FittedRow:
        """What a fit stage left."""
        experiment = fit.experiment
        prior = experiment.prior.plugin if experiment.prior else None
        method, settings = experiment.method.plugin, experiment.settings.fit
        return FittedRow.from_state(self.load(fit)["module"], method, prior, settings, self.context)

    def train(
        self, module: nn.Module, table: str, objective: Objective, varying: Layers, *stream: object
    ) -> float:
        """Train under a table's settings, from any checkpoint. Returns the kept validation NLL."""
        began, number = time.perf_counter(), len(self.histories)
        settings = getattr(self.context.settings, table)
        reads = self.stage.experiment.fit_keys if table == "fit" else ()
        is_per_draw = "batch_norm" in reads and settings.batch_norm == "per-draw"
        if self.context.model.is_pretrained and settings.layers and not is_per_draw:
            for layer in module.modules():
                if isinstance(layer, BatchNorm):
                    hold_statistics(layer)
        loop = Loop(
            self.context.batches(settings, self.context.features(module, varying)),
            (*self.context.stream, number, *stream),
            self.folder.checkpoint(number),
            self.on_epoch,
            self.compiled,
        )
        with explaining_out_of_memory(table, settings.batch_size):
            history = loop.train(module, objective)
        self.histories.append(history)
        # Training is costed by its epochs, which includes those from before an interruption.
        self._clock_start += time.perf_counter() - began
        self.reseed("after training", number)
        return history.epochs[history.kept]["validation_nll"]
