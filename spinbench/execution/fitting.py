"""The stages that run a method: fitting, and scoring the fit."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spinbench.contracts.hooks import Predictions
from spinbench.contracts.method import FitSetup, Method
from spinbench.errors import DivergenceError
from spinbench.execution.job import Job, Record
from spinbench.metrics.scoring import score
from spinbench.report.rows import FIT_COLUMNS, IDENTITY_COLUMNS
from spinbench.training.loop import Epoch, Objective
from spinbench.training.prediction import predict

_STILL_IMPROVING = 0.01


@dataclass(frozen=True)
class _Trainer:
    job: Job

    @property
    def observations(self) -> int:
        return len(self.job.data("train"))

    def train(
        self,
        module: nn.Module,
        *,
        penalty: Callable[[], Tensor] | None = None,
        scales: Iterable[Tensor] = (),
    ) -> None:
        experiment = self.job.stage.experiment
        method, settings = experiment.method.plugin, experiment.settings.fit

        def validation_nll() -> float:
            def draws() -> Iterable[Callable[[Tensor], Tensor]]:
                return method.draws(module, settings.validation_samples)

            return self.job.validation_nll(module, draws, settings.validation_average)

        self.job.train(
            module, settings, Objective(validation_nll, penalty, scales, settings.scale_lr)
        )


def run_fit(job: Job) -> Record:
    experiment, parents = job.stage.experiment, job.stage.parents
    method, settings = experiment.method.plugin, experiment.settings.fit
    results = {name: job.need(parent)["result"] for name, parent in parents.items()}

    def network(name: str) -> nn.Module:
        if name == "fresh":
            return job.network()
        if name not in parents:
            raise ValueError(f"'{experiment.method.name}' must list the {name} network in `needs`")
        # Without advancing the random stream, so that every prior gets the same random start.
        with torch.random.fork_rng(devices=[]):
            return job.network(parents[name])

    setup, trainer = _setup(job, network), _Trainer(job)
    module = method.build(setup).to(job.device)
    method.fit(module, setup, trainer)
    with torch.no_grad():
        columns: Record = _finite(method.report(module.eval()))
    job.save({"module": module.state_dict()})

    columns["sparsity"] = results["pruned"]["sparsity"] if "pruned" in results else None
    if job.histories and columns.get("kl") is not None:
        history = job.histories[-1]
        nll = history.epochs[history.kept]["nll"]
        columns["elbo"] = -(nll + columns["kl"] / trainer.observations)
        if settings.kl == "sum":
            columns["still_improving"] = still_improving(history.epochs)
    return columns


def run_evaluate(job: Job) -> Record:
    experiment, fit = job.stage.experiment, job.stage.parents["fit"]
    method, settings = experiment.method.plugin, experiment.settings.evaluate
    fitted = job.need(fit)["result"]
    module = restore(method, _setup(job, lambda _: job.network()), job.load(fit)["module"])
    splits = [job.data(role) for role in job.stage.splits if role != "train"]
    job.reseed("draws")
    validation, test, *ood = outputs = predict(
        module.to(job.device),
        lambda: method.draws(module, settings.samples),
        [split.inputs for split in splits],
        settings.batch_size,
    )
    if not all(output.isfinite().all() for output in outputs):
        raise DivergenceError("the predictions are not finite")

    kind, targets = job.info.kind, splits[1].targets.cpu()
    metrics = score(
        kind,
        settings,
        validation=(validation, splits[0].targets.cpu()),
        test=(test, targets),
        ood=dict(zip((task.title for task in experiment.ood), ood, strict=True)),
    )
    taken = {*metrics, *fitted, *IDENTITY_COLUMNS, *FIT_COLUMNS}
    for extra in job.hook.spinbench_metrics(predictions=Predictions(kind, test, targets)):
        if clash := sorted(taken & {*extra}):
            raise ValueError(f"a metrics hook adds '{clash[0]}', which is already a column")
        metrics.update(extra)
        taken.update(extra)
    return {"metrics": _finite(metrics), "fit": fitted}


def restore(method: Method, setup: FitSetup, state: Mapping[str, Tensor]) -> nn.Module:
    """A fitted module. `setup` may hand out untrained networks, as `state` overwrites them."""
    module = method.build(setup)
    module.load_state_dict(state)
    return module.eval()


def still_improving(epochs: Sequence[Epoch]) -> bool:
    """Whether the last fifth of training beat the fifth before by over 1 % of the loss."""
    losses = [epoch["nll"] + epoch["kl"] for epoch in epochs]
    if len(losses) < 2:
        return True
    window = max(1, len(losses) // 5)
    last = statistics.fmean(losses[-window:])
    before = statistics.fmean(losses[-2 * window : -window])
    # At least 1 nat, as a regression loss can pass through zero.
    return before - last > _STILL_IMPROVING * max(1.0, abs(last))


def _setup(job: Job, network: Callable[[str], nn.Module]) -> FitSetup:
    experiment = job.stage.experiment
    prior = experiment.prior.plugin if experiment.prior else None
    return FitSetup(experiment.settings.fit, prior, network)


def _finite(columns: Mapping[str, float | None]) -> Record:
    numbers = {name: None if value is None else float(value) for name, value in columns.items()}
    for name, value in numbers.items():
        if value is not None and not math.isfinite(value):
            raise DivergenceError(f"{name} is not finite")
    return numbers
