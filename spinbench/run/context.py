"""What a row's networks are built from and run on, in a stage or long after it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.model import Model
from spinbench.contracts.settings import Averaging, Settings, TrainingSettings
from spinbench.contracts.task import DataInfo, Split, Task
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.data.catalog import Catalog, SplitRef
from spinbench.hashing import derive_seed
from spinbench.metrics.likelihoods import Likelihood, likelihood_of
from spinbench.training.prediction import Predictor

# A CPU is fastest while a batch stays in its cache, and an accelerator when it is kept full.
_VALUES_PER_CPU_BATCH, _VALUES_PER_ACCELERATOR_BATCH = 2**20, 2**24
_MOST_ROWS_PER_BATCH = 1024


class RowData:
    """One row's splits by role: train, validation, test, ood-0 and so on.

    Nothing is read, and `find_ref` is not called, until a split is asked for.
    """

    def __init__(
        self, catalog: Catalog, find_ref: Callable[[str], SplitRef], device: torch.device
    ) -> None:
        self._catalog, self._find_ref, self.device = catalog, find_ref, device
        self._on_device: dict[str, DeviceSplit] = {}

    @cached_property
    def task(self) -> Task:
        return self._find_ref("train").task.plugin

    def split(self, role: str) -> Split:
        return self._catalog.get(self._find_ref(role))

    def on_device(self, role: str) -> DeviceSplit:
        if role not in self._on_device:
            self._on_device[role] = DeviceSplit(self.split(role), self.device)
        return self._on_device[role]

    def observations(self) -> int:
        return self._catalog.observations(self._find_ref("train"))

    def standardization(self) -> dict[str, Tensor]:
        return dict(self._catalog.standardization(self._find_ref("train")))


@dataclass(frozen=True)
class RowContext:
    """A row's model, settings and data, with the random streams of one kind of stage."""

    model: Model
    info: DataInfo
    settings: Settings
    noise_std: float | None
    """The observation noise, where the task knows it."""
    data: RowData
    stream: tuple[int, str]
    """The seed and the kind of stage. No key is part of it, so all priors see the same batches."""

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def likelihood(self) -> Likelihood:
        return likelihood_of(self.info)

    def seed(self, *parts: object) -> int:
        return derive_seed(*self.stream, *parts)

    def blank_network(self) -> TaskNetwork:
        """A network on the CPU for stored weights to overwrite. It needs no data."""
        return self._network({})

    def fresh_network(self) -> TaskNetwork:
        """An untrained network on the CPU, which standardises by the training data."""
        if self.data.task.keeps_own_units:
            return self._network({})
        buffers, given = self.data.standardization(), self.settings.inputs
        for name, values in (("input_mean", given.mean), ("input_std", given.std)):
            if values:
                buffers[name] = torch.tensor(values).view_as(buffers[name])
        return self._network(buffers)

    def stored_network(self, state: Mapping[str, Tensor]) -> TaskNetwork:
        """A network on the device, as an earlier stage left it."""
        return self._network(state, strict=True).to(self.device)

    def batches(self, settings: TrainingSettings) -> TrainingBatches:
        train = self.data.on_device("train")
        return TrainingBatches(train, self.info, settings, self.settings.augment)

    def predictor(
        self,
        module: nn.Module,
        draws: Callable[[], Iterable[Callable[[Tensor], Tensor]]] | None = None,
        count: int = 1,
    ) -> Predictor:
        """By about `count` `draws` of the module or, without them, by the module itself."""
        on_cpu = self.device.type == "cpu"
        values = _VALUES_PER_CPU_BATCH if on_cpu else _VALUES_PER_ACCELERATOR_BATCH
        automatic = min(_MOST_ROWS_PER_BATCH, max(1, values // math.prod(self.info.input_shape)))
        return Predictor(
            module,
            draws or (lambda: [module]),
            seed=self.seed("draws"),
            batch_size=self.settings.evaluate.batch_size or automatic,
            values_per_row=count * self.info.outputs,
        )

    def validation_nll(self, predictor: Predictor, average: Averaging = "probabilities") -> float:
        (draws,) = predictor.over([self.data.on_device("validation")])
        return self.likelihood.nll(draws, average)

    def _network(self, state: Mapping[str, Tensor], strict: bool = False) -> TaskNetwork:
        network = TaskNetwork(self.model.build(self.info), self.info, self.settings.precision)
        network.load_state_dict(state, strict=strict)
        if self.noise_std is not None:
            network.fix_noise(self.noise_std)
        return network
