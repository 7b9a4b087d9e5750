"""The implementations that are timed. Each turns a case into a function that does its work once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

import spinbench
from spinbench.bayes.layout import prunable_weights
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.contracts.settings import AugmentSettings
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.suite.protocols import PROTOCOLS
from spinbench.training.loop import Loop, Objective
from spinbench.training.prediction import Predictor

CROP, CLASSES = 4, 10
# The cost does not depend on the rate, and at this one no contender diverges on noise.
LR = 1e-3

Work = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """A piece of work to time, on rows of noise."""

    work: str
    """One of "step", "epoch" (steps with crop and flip) and "predict"."""
    model: str
    rows: int
    shape: tuple[int, int, int]
    hidden: tuple[int, ...] = ()
    batch_size: int = 128
    draws: int = 30
    precision: str = "float32"
    own_layout: bool = True
    """False takes off the wrapper that puts a network's images channels-last."""

    @property
    def passes(self) -> int:
        """The batches that go through the network when the work is done once."""
        batches = math.ceil(self.rows / self.batch_size)
        return batches * self.draws if self.work == "predict" else batches

    @property
    def settings(self) -> spinbench.FitSettings:
        return spinbench.FitSettings(**PROTOCOLS["paper"]["fit"], lr=LR, batch_size=self.batch_size)

    @property
    def info(self) -> spinbench.DataInfo:
        kind = "segmentation" if self.model == "unet" else "classification"
        return spinbench.DataInfo(kind, self.shape, CLASSES)

    def split(self) -> spinbench.Split:
        random = np.random.default_rng(0)
        images = random.integers(256, size=(self.rows, *self.shape), dtype=np.uint8)
        if self.info.kind == "segmentation":
            return spinbench.Split(images, images[:, 0] % CLASSES, CLASSES)
        return spinbench.Split(images, random.integers(CLASSES, size=self.rows), CLASSES)

    def network(self) -> nn.Module:
        options = {"hidden": self.hidden} if self.hidden else {}
        model = Registry().choose("model", self.model, options, Place("")).plugin
        built = model.build(self.info)
        is_unwrapped = isinstance(built, nn.Sequential) and not self.own_layout
        return nn.Sequential(*built) if is_unwrapped else built


def product(case: Case, device: torch.device, prior: str | None, compiled: bool = False) -> Work:
    """The loop and the predictor that `spinbench run` uses. With no prior, it is the floor."""
    data, info, settings = DeviceSplit(case.split(), device), case.info, case.settings
    method = Registry().choose("method", "mean-field" if prior else "dense", {}, Place("")).plugin

    def network(name: str) -> nn.Module:
        built = TaskNetwork(case.network(), info, case.precision)
        for weight in prunable_weights(built).values() if name == "pruned" else ():
            weight.data.mul_(torch.rand_like(weight) < 0.5)
        return built

    setup = spinbench.FitSetup(settings, spinbench.prior(prior) if prior else None, network, info)
    module = method.build(setup).to(device)
    if case.work == "predict":
        draws = (
            (lambda: method.draws(module, case.draws)) if prior else (lambda: [module] * case.draws)
        )
        return lambda: Predictor(module, draws, 0, case.batch_size).outputs([data])

    trainer = _Recorder(case.rows)
    method.fit(module, setup, trainer)
    augment = AugmentSettings(crop=CROP, flip=True) if case.work == "epoch" else AugmentSettings()
    batches = TrainingBatches(data, info, settings, augment)
    loop = Loop(batches, (0,), Path(), lambda _: None, compiled)
    step, _ = loop.make_step(module, trainer.objective)
    return lambda: loop.epoch(module, trainer.objective, step, 0)


@dataclass
class _Recorder:
    """A stand-in for the trainer, which notes what a method asks it to minimise."""

    observations: int
    objective: Objective = Objective(float)  # noqa: RUF009 - it is frozen

    def train(self, module, *, penalty=None, scales=()) -> None:
        self.objective = Objective(float, penalty, scales)


def peer(case: Case, device: torch.device, channels_last: bool = False, workers: int = 0) -> Work:
    """bayesian-torch as its README uses it. Only for "epoch" does it have to prepare batches."""
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    model = replace(case, own_layout=False).network()
    prior = {"prior_mu": 0.0, "prior_sigma": 1.0, "moped_enable": False}
    start = {"posterior_mu_init": 0.0, "posterior_rho_init": -3.0, "type": "Reparameterization"}
    dnn_to_bnn(model, prior | start)
    for layer in model.modules():
        if hasattr(layer, "mu_kernel"):
            # transformers reads the dtype of a convolution's `weight`, which the peer's lacks.
            layer.weight = torch.empty(0)
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), LR, case.settings.momentum)
    if case.work == "epoch":
        batches = _loader(case, workers, device)
    else:
        split = case.split()
        layout = torch.channels_last if channels_last else torch.contiguous_format
        inputs = (torch.from_numpy(split.inputs) / 127.5 - 1).to(device, memory_format=layout)
        targets = torch.from_numpy(split.targets).long().to(device)
        batches = list(
            zip(inputs.split(case.batch_size), targets.split(case.batch_size), strict=True)
        )

    def train() -> None:
        for inputs, targets in batches:
            outputs = model(inputs.to(device, non_blocking=True))
            nll = F.cross_entropy(outputs, targets.to(device, non_blocking=True))
            optimizer.zero_grad()
            (nll + get_kl_loss(model) / case.batch_size).backward()
            optimizer.step()

    @torch.no_grad()
    def predict() -> Tensor:
        model.eval()
        drawn = [torch.stack([model(inputs) for _ in range(case.draws)]) for inputs, _ in batches]
        return torch.cat(drawn, 1).cpu()

    return predict if case.work == "predict" else train


class _AugmentedImages(torch.utils.data.Dataset):
    """A data set that crops and flips each row as torchvision's MNIST would."""

    def __init__(self, split: spinbench.Split) -> None:
        from torchvision import transforms

        self.split = split
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(split.inputs.shape[2:], CROP),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(0.5, 0.5),
            ]
        )

    def __len__(self) -> int:
        return len(self.split.inputs)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = Image.fromarray(self.split.inputs[row, 0])
        return self.transform(image), int(self.split.targets[row])


def _loader(case: Case, workers: int, device: torch.device):
    return torch.utils.data.DataLoader(
        _AugmentedImages(case.split()),
        case.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
        pin_memory=device.type == "cuda",
    )
