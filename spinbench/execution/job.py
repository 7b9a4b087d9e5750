"""What a running stage works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from spinbench.contracts.task import DataInfo
from spinbench.data.batches import DeviceSplit
from spinbench.data.catalog import Catalog
from spinbench.data.splits import info_of
from spinbench.execution.plan import Stage
from spinbench.hashing import derive_seed
from spinbench.metrics.scoring import predictive_nll
from spinbench.store.folder import RunFolder
from spinbench.store.tensors import Groups, read_tensors, write_tensors
from spinbench.suite.settings import Averaging, TrainingSettings
from spinbench.training.loop import History, Loop, Objective
from spinbench.training.prediction import predict
from spinbench.training.task_network import TaskNetwork, standardization

Record = dict[str, Any]


@dataclass
class Job:
    stage: Stage
    run: RunFolder
    catalog: Catalog
    device: torch.device
    hook: Any
    finish: Callable[[Stage], Record]
    """Runs another stage unless it is stored, and returns its record."""
    on_epoch: Callable[[History], None]
    histories: list[History] = field(default_factory=list)
    _used: list[Record] = field(default_factory=list)
    _on_device: dict[str, DeviceSplit] = field(default_factory=dict)
    _clock_start: float = field(default_factory=time.perf_counter)

    @property
    def info(self) -> DataInfo:
        return info_of(self.catalog.get(self.stage.splits["train"]))

    def data(self, role: str) -> DeviceSplit:
        if role not in self._on_device:
            split = self.catalog.get(self.stage.splits[role])
            self._on_device[role] = DeviceSplit.of(split, self.device)
        return self._on_device[role]

    def stream(self, *parts: object) -> tuple[object, ...]:
        """Names a random stream by seed and kind of stage, so that priors see the same batches."""
        return (self.stage.experiment.seed, self.stage.kind, *parts)

    def reseed(self, *parts: object) -> None:
        torch.manual_seed(derive_seed(*self.stream(*parts)))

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
        network = TaskNetwork(self.stage.experiment.model.plugin.build(self.info), self.info)
        if trained_in is None:
            train = self.catalog.get(self.stage.splits["train"])
            network.load_state_dict(standardization(train), strict=False)
        else:
            network.load_state_dict(self.load(trained_in)["module"])
        return network.to(self.device)

    def validation_nll(
        self,
        module: nn.Module,
        draws: Callable[[], Any] | None = None,
        average: Averaging = "probabilities",
    ) -> float:
        data, size = self.data("validation"), self.stage.experiment.settings.evaluate.batch_size
        (outputs,) = predict(module, draws or (lambda: [module]), [data.inputs], size)
        return predictive_nll(self.info.kind, outputs, data.targets.cpu(), average)

    def train(
        self, module: nn.Module, settings: TrainingSettings, objective: Objective, *stream: object
    ) -> float:
        """Train, or go on from the checkpoint. Returns the kept epoch's validation NLL."""
        began, number = time.perf_counter(), len(self.histories)
        loop = Loop(
            kind=self.info.kind,
            data=self.data("train"),
            settings=settings,
            augment=self.stage.experiment.settings.augment,
            stream=self.stream(number, *stream),
            checkpoint=self.run.stage(self.stage.name).checkpoint(number),
            on_epoch=self.on_epoch,
        )
        history = loop.train(module, objective)
        self.histories.append(history)
        # Training is costed by its epochs, which includes those from before an interruption.
        self._clock_start += time.perf_counter() - began
        self.reseed("after training", number)
        return history.epochs[history.kept]["validation_nll"]
