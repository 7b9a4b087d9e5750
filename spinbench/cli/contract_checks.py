"""What is asked of a model, a task and a method, beyond a tiny run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.layout import find_sites
from spinbench.bayes.task_network import TaskNetwork
from spinbench.cli.findings import NotApplicableError, require
from spinbench.cli.portability import keeps_device, keeps_dtype
from spinbench.cli.sample import ConformanceSample, Form
from spinbench.contracts.identity import is_built_in
from spinbench.contracts.method import FitSetup, Update
from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo, DataSource, Split, Task
from spinbench.data import splits
from spinbench.errors import InputError
from spinbench.metrics.likelihoods import Classification
from spinbench.run.fitted import restore
from spinbench.suite.experiment import Experiment

Checks = dict[str, Callable[[], object]]
_ENDLESS, _UPDATES = 1000, 8
_TEST_ROWS, _FEW_DISTINCT_ROWS = 10_000, 100


def _sample(form: Form) -> Split:
    no_files: Any = None
    return splits.checked(ConformanceSample(form=form).load("train", no_files), form)


def accepted_form(model: Model) -> Form:
    """The first form of data that a model does not refuse."""
    for form in get_args(Form):
        try:
            model.build(splits.info_of(_sample(form)))
        except InputError as error:
            refusal = error
            continue
        except Exception:
            # The checks meet it again, and report it.
            pass
        chosen: Form = form
        return chosen
    raise refusal


def model_checks(model: Model, form: Form) -> Checks:
    info = splits.info_of(_sample(form))
    inputs = torch.randn(2, *info.input_shape)

    def outputs(network: nn.Module, x: Tensor) -> list[Tensor]:
        return [network(x)]

    def is_sound() -> None:
        network = model.build(info)
        find_sites(network)
        result = network(inputs)
        pixels = info.input_shape[1:] if info.kind == "segmentation" else ()
        wanted = (2, info.outputs, *pixels)
        require(result.shape == wanted, f"it returned {tuple(result.shape)}, not {wanted}")
        result.square().sum().backward()
        values = [result, *(p.grad for p in network.parameters() if p.grad is not None)]
        require(all(value.isfinite().all() for value in values), "a value is not finite")

    def is_restored() -> None:
        saved, loaded = model.build(info).eval(), model.build(info).eval()
        require(saved is not loaded, "build must make a new network each time")
        loaded.load_state_dict(saved.state_dict())
        require(
            torch.equal(saved(inputs), loaded(inputs)),
            "a loaded network predicts differently. Register its tensors as buffers or parameters",
        )

    return {
        "output shape, finite outputs and gradients": is_sound,
        "dtype": lambda: keeps_dtype(model.build(info), inputs, outputs),
        "device": lambda: keeps_device(model.build(info), inputs, outputs),
        "save and load": is_restored,
    }


def task_checks(task: Task, source: DataSource) -> Checks:
    def read(part: Any) -> Split:
        return splits.checked(task.load(part, source), part)

    def is_steady() -> None:
        for part in ("train", "test"):
            first, second = (splits.limited(read(part), 64) for _ in range(2))
            require(
                splits.fingerprint(first, part) == splits.fingerprint(second, part),
                f"two reads of the {part} split differ. Sort its files, and fix its seed",
            )

    def is_disjoint() -> None:
        train, test = read("train"), splits.limited(read("test"), _TEST_ROWS)
        known = set(_row_hashes(train))
        if len(known) <= min(_FEW_DISTINCT_ROWS, len(train.inputs) / 2):
            raise NotApplicableError(f"it has {len(known)} distinct rows, so repeats are natural")
        shared = sum(row in known for row in _row_hashes(test))
        leak = f"{shared} of {len(test.inputs)} test rows are training rows"
        if shared and is_built_in(type(task)):
            raise NotApplicableError(f"{leak}, as its files are split")
        require(not shared, f"{leak}. Keep equal rows on one side, as spinbench.held_out does")

    return {"the same data each time": is_steady, "test rows are not training rows": is_disjoint}


def _row_hashes(split: Split) -> Iterator[int]:
    return (hash(row.tobytes()) for chunk in splits.chunks(split.inputs) for row in chunk)


@dataclass(frozen=True)
class _ShortTrainer:
    """A `Trainer` that takes a step or a few on one batch, and stores nothing."""

    inputs: Tensor
    targets: Tensor

    @property
    def observations(self) -> int:
        return len(self.targets)

    def train(
        self,
        module: nn.Module,
        *,
        penalty: Callable[[], Tensor] | None = None,
        scales: Iterable[Tensor] = (),
        update: Update | None = None,
        after_step: Callable[[int, int], None] | None = None,
        steps_per_batch: int = 1,
        rate_share: float = 1.0,
    ) -> None:
        if update:
            module.train()
            for step in range(_UPDATES):
                update(self.inputs, self.targets, torch.tensor(step), _UPDATES)
                if after_step:
                    after_step(step, _UPDATES)
            return
        optimizer = torch.optim.Adam(module.train().parameters(), 0.01)
        loss = self.nll(module(self.inputs), self.targets) + (penalty() if penalty else 0)
        loss.backward()
        optimizer.step()
        if after_step:
            after_step(0, 1)

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.inputs.split(size), self.targets.split(size), strict=True)

    def validation_inputs(self, rows: int) -> Tensor:
        return self.inputs[:rows]

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return Classification().loss(outputs, targets)


def method_checks(experiment: Experiment) -> Checks:
    method, split = experiment.method.plugin, _sample("numbers")
    info: DataInfo = splits.info_of(split)
    inputs, targets = (torch.from_numpy(np.asarray(a)) for a in (split.inputs, split.targets))
    setup = FitSetup(
        experiment.settings.fit,
        experiment.prior.plugin if experiment.prior else None,
        lambda _: TaskNetwork(experiment.model.plugin.build(info), info),
        info,
    )

    def fitted() -> nn.Module:
        module = method.build(setup)
        method.fit(module, setup, _ShortTrainer(inputs, targets))
        return module.eval()

    @torch.no_grad()
    def predictions(module: nn.Module, halves: bool = False) -> Tensor:
        torch.manual_seed(1)
        parts = inputs.chunk(1 + halves)
        draws = islice(method.draws(module, 3), _ENDLESS)
        drawn = [torch.cat([draw(part) for part in parts]) for draw in draws]
        require(0 < len(drawn) < _ENDLESS, "asked for 3 draws, it gave none, or never stopped")
        return torch.stack(drawn)

    def draws_are_fixed() -> None:
        module = fitted()
        require(
            torch.allclose(predictions(module), predictions(module, halves=True), atol=1e-4),
            "the batch size changes a prediction. Sample in `draws`, not in what it yields",
        )

    def is_restored() -> None:
        module = fitted()
        expected = predictions(module)
        require(
            torch.allclose(expected, predictions(restore(method, setup, module.state_dict()))),
            "a loaded module predicts differently. Keep all that a fit changes in its state_dict",
        )

    return {"each draw is a fixed function": draws_are_fixed, "save and load": is_restored}
