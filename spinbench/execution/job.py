"""What a running stage works with."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from spinbench.contracts.task import DataInfo
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.data.catalog import Catalog
from spinbench.data.splits import targets_of
from spinbench.execution.device import Runtime
from spinbench.execution.plan import Stage
from spinbench.hashing import derive_seed
from spinbench.metrics.scoring import predictive_nll
from spinbench.settings import Averaging, TrainingSettings
from spinbench.store.folder import RunFolder
from spinbench.store.tensors import Groups, read_tensors, write_tensors
from spinbench.training.loop import History, Loop, Objective
from spinbench.training.memory import blaming
from spinbench.training.prediction import Predictor
from spinbench.training.task_network import TaskNetwork

Record = dict[str, Any]

# A CPU is fastest while a batch stays in its cache, and an accelerator when it is kept full.
_VALUES_PER_CPU_BATCH, _VALUES_PER_ACCELERATOR_BATCH = 2**20, 2**24


@dataclass
class Job:
    stage: Stage
    run: RunFolder
    catalog: Catalog
    runtime: Runtime
    hook: Any
    finish: Callable[[Stage], Record]
    """Runs another stage unless it is stored, and returns its record."""
    on_epoch: Callable[[History], None]
    histories: list[History] = field(default_factory=list)
    _used: list[Record] = field(default_factory=list)
    _on_device: dict[str, DeviceSplit] = field(default_factory=dict)
    _clock_start: float = field(default_factory=time.perf_counter)

    @property
    def device(self) -> torch.device:
        return self.runtime.device

    @cached_property
    def info(self) -> DataInfo:
        return self.catalog.info(self.stage.splits["train"], self.stage.experiment.settings.inputs)

    def data(self, role: str) -> DeviceSplit:
        if role not in self._on_device:
            split = self.catalog.get(self.stage.splits[role])
            self._on_device[role] = DeviceSplit(split, self.device)
        return self._on_device[role]

    def targets(self, role: str) -> Tensor:
        return targets_of(self.catalog.get(self.stage.splits[role]))

    def stream(self, *parts: object) -> tuple[object, ...]:
        """Names a random stream by seed and kind of stage, so that priors see the same batches."""
        return (self.stage.experiment.seed, self.stage.kind, *parts)

    def seed(self, *parts: object) -> int:
        return derive_seed(*self.stream(*parts))

    def reseed(self, *parts: object) -> None:
        torch.manual_seed(self.seed(*parts))

    def need(self, stage: Stage) -> Record:
        """The record of a stage whose cost counts towards this one's."""
        began = time.perf_counter()
        self._used.append(self.finish(stage))
        self._clock_start += time.perf_counter() - began
        return self._used[-1]

    def costs(self) -> dict[str, float]:
        """The seconds of this stage and of each one that it needed, by key."""
        trained = sum(epoch["seconds"] for history in self.histories for epoch in history.epochs)
        own = time.perf_counter() - self._clock_start + trained
        earlier = {key: cost for record in self._used for key, cost in record["seconds"].items()}
        return {**earlier, self.stage.key: round(own, 4)}

    def load(self, stage: Stage) -> dict[str, dict[str, Tensor]]:
        return read_tensors(self.run.stage(stage.name).weights)[0]

    def save(self, groups: Groups) -> None:
        write_tensors(self.run.stage(self.stage.name).weights, groups)

    def network(self, trained_in: Stage | None = None) -> TaskNetwork:
        """A new network, untrained or as an earlier stage left it."""
        experiment = self.stage.experiment
        model = experiment.model.plugin.build(self.info)
        network = TaskNetwork(model, self.info, experiment.settings.precision)
        if trained_in is None:
            network.load_state_dict(self._standardization(), strict=False)
        else:
            network.load_state_dict(self.load(trained_in)["module"])
        if (noise := experiment.task.plugin.known_noise_std()) is not None:
            network.fix_noise(noise)
        return network.to(self.device)

    def batches(self, settings: TrainingSettings) -> TrainingBatches:
        augment = self.stage.experiment.settings.augment
        return TrainingBatches(self.data("train"), self.info, settings, augment)

    def predictor(self, module: nn.Module, draws: Callable[[], Any] | None = None) -> Predictor:
        values = (
            _VALUES_PER_CPU_BATCH if self.device.type == "cpu" else _VALUES_PER_ACCELERATOR_BATCH
        )
        automatic = min(1024, max(1, values // math.prod(self.info.input_shape)))
        size = self.stage.experiment.settings.evaluate.batch_size or automatic
        return Predictor(module, draws or (lambda: [module]), self.seed("draws"), size)

    def validation_nll(self, predictor: Predictor, average: Averaging = "probabilities") -> float:
        data = self.data("validation")
        if self.info.kind == "segmentation":
            return predictor.segment(data, self.info.outputs, average)["nll"]
        (outputs,) = predictor.outputs([data])
        return predictive_nll(self.info.kind, outputs, self.targets("validation"), average)

    def train(self, module: nn.Module, table: str, objective: Objective, *stream: object) -> float:
        """Train under a table's settings, from any checkpoint. Returns the kept validation NLL."""
        began, number = time.perf_counter(), len(self.histories)
        settings = getattr(self.stage.experiment.settings, table)
        checkpoint = self.run.stage(self.stage.name).checkpoint(number)
        batches, stream = self.batches(settings), self.stream(number, *stream)
        loop = Loop(batches, stream, checkpoint, self.on_epoch, self.runtime.compiled)
        with blaming(table, settings.batch_size):
            history = loop.train(module, objective)
        self.histories.append(history)
        # Training is costed by its epochs, which includes those from before an interruption.
        self._clock_start += time.perf_counter() - began
        self.reseed("after training", number)
        return history.epochs[history.kept]["validation_nll"]

    def _standardization(self) -> dict[str, Tensor]:
        given = self.stage.experiment.settings.inputs
        if self.stage.experiment.task.plugin.keeps_own_units:
            return {}
        buffers = dict(self.catalog.standardization(self.stage.splits["train"]))
        for name, values in (("input_mean", given.mean), ("input_std", given.std)):
            if values:
                buffers[name] = torch.tensor(values).view_as(buffers[name])
        return buffers
