"""What a row's networks are built from and predict with, in a stage or long after it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Self

import torch
from torch import Tensor, nn

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.bayes.learned_scale import with_learned_scale
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.method import FitSetup, Method
from spinbench.contracts.model import Model
from spinbench.contracts.prior import Prior
from spinbench.contracts.settings import Averaging, FitSettings, Settings, TrainingSettings
from spinbench.contracts.task import DataInfo, Split, Task
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.data.catalog import Catalog, SplitRef
from spinbench.data.splits import tokenized
from spinbench.hashing import derive_seed
from spinbench.metrics.likelihoods import Likelihood, likelihood_of
from spinbench.runner.features import Features, FeatureStore, Layers, is_augmented, varying_in_fit
from spinbench.torch_private import BatchNorm
from spinbench.training.prediction import Predictor

# A CPU is fastest while a batch stays in its cache, and an accelerator when it is kept full.
_VALUES_PER_CPU_BATCH, _VALUES_PER_ACCELERATOR_BATCH = 2**20, 2**24
_MOST_ROWS_PER_BATCH = 1024
_BATCHES_FOR_STATISTICS = 8
_ROUGH_ROWS = 128
_VALUES_IN_A_TEXT = 2**15


@dataclass(frozen=True)
class RowContext:
    """A row's model, settings and data, with the random streams of one kind of stage."""

    model: Model
    info: DataInfo
    settings: Settings
    noise_std: float | None
    """The observation noise, where the task knows it."""
    catalog: Catalog
    find_split: Callable[[str], SplitRef]
    """By role: train, validation, test, ood-0 and so on. It is called only once one is needed."""
    device: torch.device
    stream: tuple[int, str]
    """The seed and the kind of stage. No key is part of it, so all priors see the same batches."""
    feature_store: FeatureStore | None = None
    """None for an analysis, which may change any weight, or need gradients by the inputs."""
    _on_device: dict[str, DeviceSplit] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.find_split("train").task.plugin

    def split(self, role: str) -> Split:
        """Any text is given as token ids."""
        return tokenized(self.catalog.get(self.find_split(role)), self.model)[0]

    def on_device(self, role: str) -> DeviceSplit:
        if role not in self._on_device:
            self._on_device[role] = DeviceSplit(self.split(role), self.device)
        return self._on_device[role]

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
        if self.task.keeps_own_units:
            return self._network({})
        buffers, given = (
            dict(self.catalog.standardization(self.find_split("train"))),
            self.settings.inputs,
        )
        for name, values in (("input_mean", given.mean), ("input_std", given.std)):
            if values:
                # A grey image takes the mean of the three colours' values.
                by_channel = torch.tensor(values).view(len(buffers[name]), -1).mean(1)
                buffers[name] = by_channel.view_as(buffers[name])
        return self._network(buffers)

    def stored_network(self, state: Mapping[str, Tensor]) -> TaskNetwork:
        """A network on the device, as an earlier stage left it."""
        return self._network(state, strict=True).to(self.device)

    def features(self, module: nn.Module, varying: Layers) -> Features:
        store = self.feature_store
        return store.features(module, varying, self.blank_network) if store else Features()

    def batches(
        self, settings: TrainingSettings, features: Features | None = None
    ) -> TrainingBatches:
        train = self.on_device("train")
        if features and not is_augmented(self.settings, settings):
            train = features.of(train)
        return TrainingBatches(train, self.info, settings, self.settings.augment)

    def predictor(
        self,
        module: nn.Module,
        draws: Callable[[], Iterable[Callable[[Tensor], Tensor]]] | None = None,
        count: int = 1,
        varying: Layers = None,
    ) -> Predictor:
        """By about `count` `draws` of the module or, without them, by the module itself."""
        on_cpu = self.device.type == "cpu"
        values = _VALUES_PER_CPU_BATCH if on_cpu else _VALUES_PER_ACCELERATOR_BATCH
        features = self.features(module, varying)
        per_row = math.prod(features.shape or self.info.input_shape)
        if self.info.is_text and len(features.shape or ()) != 1:
            per_row = _VALUES_IN_A_TEXT
        automatic = min(_MOST_ROWS_PER_BATCH, max(1, values // per_row))
        return Predictor(
            module,
            draws or (lambda: [module]),
            seed=self.seed("draws"),
            batch_size=self.settings.evaluate.batch_size or automatic,
            values_per_row=count * self.info.outputs,
            prepared=features.of,
        )

    def validation_nll(self, predictor: Predictor, average: Averaging = "probabilities") -> float:
        (draws,) = predictor.over([self.on_device("validation")])
        return self.likelihood.nll(draws, average)

    def _network(self, state: Mapping[str, Tensor], strict: bool = False) -> TaskNetwork:
        network = TaskNetwork(self.model.build(self.info), self.info, self.settings.precision)
        network.load_state_dict(state, strict=strict)
        if self.noise_std is not None:
            network.fix_noise(self.noise_std)
        return network


@dataclass(frozen=True)
class FittedRow:
    """A method's module, with all that is needed to draw predictions from it."""

    module: nn.Module
    method: Method
    settings: FitSettings
    context: RowContext

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Tensor],
        method: Method,
        prior: Prior | None,
        settings: FitSettings,
        context: RowContext,
    ) -> Self:
        """As a fit stage stored it, on the context's device. This reads no data."""
        device, prior = context.device, with_learned_scale(prior, settings.learn_scale)
        setup = FitSetup(
            settings, prior, lambda _: context.blank_network().to(device), context.info
        )
        module = method.build(setup)
        module.load_state_dict(state)
        return cls(module.eval().to(device), method, settings, context)

    @property
    def draws_vary_in_statistics(self) -> bool:
        """False without BatchNorm, and for a method whose networks keep their own statistics."""
        reads_batch_norm = self.method.reads is None or "batch_norm" in self.method.reads
        return reads_batch_norm and any(isinstance(m, BatchNorm) for m in self.module.modules())

    @property
    def varying(self) -> Layers:
        return varying_in_fit(self.context.settings, self.settings, self.method)

    def predictor(self, count: int | None = None, *, rough: bool = False) -> Predictor:
        """By `count` draws. By default, they are the very draws that the row is scored by.

        A `rough` one measures BatchNorm statistics on fewer batches. It must decide nothing.
        """
        count = count or self.context.settings.evaluate.samples
        draws = partial(self.method.draws, self.module, count)
        if self.settings.batch_norm == "running" or not self.draws_vary_in_statistics:
            return self.context.predictor(self.module, draws, count, self.varying)

        features = self.context.features(self.module, self.varying)
        epoch = self.context.batches(self.settings, features).epoch(self.context.seed("statistics"))
        measured = _BATCHES_FOR_STATISTICS
        if rough:
            measured = min(measured, math.ceil(_ROUGH_ROWS / self.settings.batch_size))
        batches = [inputs for inputs, _ in islice(epoch, measured)]
        per_draw = PerDrawStatistics(self.module, lambda: batches)
        return self.context.predictor(
            self.module, lambda: per_draw.applied_to(draws()), count, self.varying
        )
