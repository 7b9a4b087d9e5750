"""Who is timed. Each contender turns a case into a function that does the work once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

import spinbench
from spinbench.bayes.layout import prunable_weights
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.data.splits import info_of
from spinbench.options import Place
from spinbench.registry.registry import Registry
from spinbench.settings import AugmentSettings
from spinbench.suite.protocols import PROTOCOLS
from spinbench.training.loop import Loop, Objective
from spinbench.training.optimizer import ScheduledOptimizer
from spinbench.training.prediction import Predictor
from spinbench.training.task_network import TaskNetwork

BATCH_SIZE, DRAWS, CROP = 128, 30, 4
# The cost does not depend on the rate, and at this one no contender diverges on noise.
SETTINGS = spinbench.FitSettings(**PROTOCOLS["paper"]["fit"], lr=1e-3, batch_size=BATCH_SIZE)
_SHAPES = {"mlp": (1, 28, 28), "resnet20": (3, 32, 32)}

Work = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """`work` is "step", "epoch" (steps with crop and flip) or "predict"."""

    work: str
    model: str
    rows: int
    hidden: tuple[int, ...] = ()

    def split(self) -> spinbench.Split:
        random = np.random.default_rng(0)
        images = random.integers(256, size=(self.rows, *_SHAPES[self.model]), dtype=np.uint8)
        return spinbench.Split(images, random.integers(10, size=self.rows), 10)

    def network(self) -> nn.Module:
        options = {"hidden": self.hidden} if self.hidden else {}
        model = Registry().choose("model", self.model, options, Place("")).plugin
        return model.build(spinbench.DataInfo("classification", _SHAPES[self.model], 10))


def product(case: Case, device: torch.device, prior: str | None, compiled: bool = False) -> Work:
    """The loop and the predictor that `spinbench run` uses. Without a prior, this is the floor."""
    split = case.split()
    data, info = DeviceSplit(split, device), info_of(split)
    method = Registry().choose("method", "mean-field" if prior else "dense", {}, Place("")).plugin

    def network(name: str) -> nn.Module:
        built = TaskNetwork(case.network(), info)
        for weight in prunable_weights(built).values() if name == "pruned" else ():
            weight.data.mul_(torch.rand_like(weight) < 0.5)
        return built

    setup = spinbench.FitSetup(SETTINGS, spinbench.prior(prior) if prior else None, network)
    module = method.build(setup).to(device)
    if case.work == "predict":
        draws = (lambda: method.draws(module, DRAWS)) if prior else (lambda: [module] * DRAWS)
        return lambda: Predictor(module, draws, 0, BATCH_SIZE).outputs([data])

    trainer = _Recorder(case.rows)
    method.fit(module, setup, trainer)
    augment = AugmentSettings(crop=CROP, flip=True) if case.work == "epoch" else AugmentSettings()
    batches = TrainingBatches(data, info, SETTINGS, augment)
    loop = Loop(batches, (0,), Path(), lambda _: None, compiled)
    optimizer = ScheduledOptimizer(module, SETTINGS, len(batches.sizes), trainer.objective.scales)
    return lambda: loop.epoch(module, trainer.objective, optimizer, 0)


@dataclass
class _Recorder:
    """Stands for the trainer, to learn what a method asks it to minimise."""

    observations: int
    objective: Objective = Objective(float)  # noqa: RUF009 - it is frozen

    def train(self, module, *, penalty=None, scales=()) -> None:
        self.objective = Objective(float, penalty, scales)


def peer(case: Case, device: torch.device, channels_last: bool = False, workers: int = 0) -> Work:
    """bayesian-torch as its README uses it. Only for "epoch" does it have to prepare batches."""
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    model = nn.Sequential(*case.network())
    prior = {"prior_mu": 0.0, "prior_sigma": 1.0, "moped_enable": False}
    start = {"posterior_mu_init": 0.0, "posterior_rho_init": -3.0, "type": "Reparameterization"}
    dnn_to_bnn(model, prior | start)
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), SETTINGS.lr, SETTINGS.momentum)
    if case.work == "epoch":
        batches = _loader(case.split(), workers, device)
    else:
        split = case.split()
        layout = torch.channels_last if channels_last else torch.contiguous_format
        inputs = (torch.from_numpy(split.inputs) / 127.5 - 1).to(device, memory_format=layout)
        targets = torch.from_numpy(split.targets).to(device)
        batches = list(zip(inputs.split(BATCH_SIZE), targets.split(BATCH_SIZE), strict=True))

    def train() -> None:
        for inputs, targets in batches:
            outputs = model(inputs.to(device, non_blocking=True))
            nll = F.cross_entropy(outputs, targets.to(device, non_blocking=True))
            optimizer.zero_grad()
            (nll + get_kl_loss(model) / BATCH_SIZE).backward()
            optimizer.step()

    @torch.no_grad()
    def predict() -> Tensor:
        model.eval()
        drawn = [torch.stack([model(inputs) for _ in range(DRAWS)]) for inputs, _ in batches]
        return torch.cat(drawn, 1).cpu()

    return predict if case.work == "predict" else train


class _Digits(torch.utils.data.Dataset):
    """What torchvision's MNIST does with each row."""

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
        return self.transform(Image.fromarray(self.split.inputs[row, 0])), int(
            self.split.targets[row]
        )


def _loader(split: spinbench.Split, workers: int, device: torch.device):
    return torch.utils.data.DataLoader(
        _Digits(split),
        BATCH_SIZE,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
        pin_memory=device.type == "cuda",
    )
