"""What a running stage works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import pluggy
import torch
from torch import Tensor, nn

from spinbench.bayes.task_network import TaskNetwork
from spinbench.data.catalog import Catalog
from spinbench.run.context import RowContext, RowData
from spinbench.run.device import Runtime
from spinbench.run.fitted import FittedRow
from spinbench.run.plan import Stage
from spinbench.store.folder import RunFolder
from spinbench.store.records import StageRecord
from spinbench.store.stage import StageFolder
from spinbench.store.tensors import Groups, read_tensors, write_tensors
from spinbench.training.loop import History, Loop, Objective
from spinbench.training.memory import explaining_out_of_memory


@dataclass
class Job:
    """One stage while it runs: its way to earlier stages and to the loop, and its clock."""

    stage: Stage
    run: RunFolder
    catalog: Catalog
    runtime: Runtime
    hook: pluggy.HookRelay
    finish: Callable[[Stage], StageRecord]
    """Runs another stage unless it is stored, and returns its record."""
    on_epoch: Callable[[History], None]
    histories: list[History] = field(default_factory=list)
    _used: list[StageRecord] = field(default_factory=list)
    _clock_start: float = field(default_factory=time.perf_counter)

    @property
    def folder(self) -> StageFolder:
        return self.run.stage(self.stage.name)

    @cached_property
    def context(self) -> RowContext:
        experiment, refs = self.stage.experiment, self.stage.splits
        return RowContext(
            model=experiment.model.plugin,
            info=self.catalog.info(refs["train"], experiment.settings.inputs),
            settings=experiment.settings,
            noise_std=experiment.task.plugin.known_noise_std(),
            data=RowData(self.catalog, refs.__getitem__, self.runtime.device),
            stream=(experiment.seed, self.stage.kind),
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
        return read_tensors(self.run.stage(stage.name).weights)[0]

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

    def train(self, module: nn.Module, table: str, objective: Objective, *stream: object) -> float:
        """Train under a table's settings, from any checkpoint. Returns the kept validation NLL."""
        began, number = time.perf_counter(), len(self.histories)
        settings = getattr(self.context.settings, table)
        loop = Loop(
            self.context.batches(settings),
            (*self.context.stream, number, *stream),
            self.folder.checkpoint(number),
            self.on_epoch,
            self.runtime.compiled,
        )
        with explaining_out_of_memory(table, settings.batch_size):
            history = loop.train(module, objective)
        self.histories.append(history)
        # Training is costed by its epochs, which includes those from before an interruption.
        self._clock_start += time.perf_counter() - began
        self.reseed("after training", number)
        return history.epochs[history.kept]["validation_nll"]
