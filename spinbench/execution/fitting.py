"""The stage that runs a method, and the predictions of what it has fitted."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.contracts.method import FitSetup, Method
from spinbench.errors import DivergenceError
from spinbench.execution.job import Job, Record
from spinbench.execution.plan import Stage
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.suite.experiment import Experiment
from spinbench.training.loop import Epoch
from spinbench.training.prediction import Predictor
from spinbench.training.trainer import LoopTrainer

_STILL_IMPROVING = 0.01
_BATCHES_FOR_STATISTICS = 8


def _trainer(job: Job) -> LoopTrainer:
    experiment, settings = job.stage.experiment, job.stage.experiment.settings.fit

    def validation_nll(module: nn.Module) -> float:
        predictor = method_predictor(job, experiment, module, settings.validation_samples)
        return job.validation_nll(predictor, settings.validation_average)

    return LoopTrainer(
        settings,
        job.data("train"),
        job.catalog.observations(job.stage.splits["train"]),
        likelihood_of(job.info),
        lambda module, objective: job.train(module, "fit", objective),
        validation_nll,
    )


def run_fit(job: Job) -> Record:
    experiment, parents = job.stage.experiment, job.stage.parents
    method, settings = experiment.method.plugin, experiment.settings.fit
    results = {name: job.need(parent)["result"] for name, parent in parents.items()}

    def network(name: str) -> nn.Module:
        if name == "fresh":
            fresh = job.network()
            if method.trains_like_dense:
                experiment.model.plugin.initialize(fresh.model, job.info)
            return fresh
        if name not in parents:
            raise ValueError(f"'{experiment.method.name}' must list the {name} network in `needs`")
        # Without advancing the random stream, so that every prior gets the same random start.
        with torch.random.fork_rng(devices=[]):
            return job.network(parents[name])

    setup, trainer = _setup(job, experiment, network), _trainer(job)
    module = method.build(setup).to(job.device)
    method.fit(module, setup, trainer)
    with torch.no_grad():
        columns: Record = finite_columns(method.report(module.eval()))
    job.save({"module": module.state_dict()})

    columns["sparsity"] = results["pruned"]["sparsity"] if "pruned" in results else None
    if job.histories and columns.get("kl") is not None:
        history = job.histories[-1]
        nll = history.epochs[history.kept]["nll"]
        columns["elbo"] = -(nll + columns["kl"] / trainer.observations)
        if settings.kl == "sum":
            columns["still_improving"] = still_improving(history.epochs)
    return columns


def fitted_predictor(job: Job, fit: Stage) -> Predictor:
    """The draws that a finished fit is scored by."""
    setup = _setup(job, fit.experiment, lambda _: job.network())
    module = restore(fit.experiment.method.plugin, setup, job.load(fit)["module"])
    samples = job.stage.experiment.settings.evaluate.samples
    return method_predictor(job, fit.experiment, module.to(job.device), samples)


def method_predictor(job: Job, experiment: Experiment, module: nn.Module, count: int) -> Predictor:
    method, settings = experiment.method.plugin, experiment.settings.fit
    if settings.batch_norm == "running" or not (
        method.reads is None or "batch_norm" in method.reads
    ):
        return job.predictor(module, lambda: method.draws(module, count))

    epoch = job.batches(settings).epoch(job.seed("statistics"))
    batches = [inputs for inputs, _ in islice(epoch, _BATCHES_FOR_STATISTICS)]
    per_draw = PerDrawStatistics(module, lambda: batches)
    return job.predictor(module, lambda: per_draw.applied_to(method.draws(module, count)))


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


def _setup(job: Job, experiment: Experiment, network: Callable[[str], nn.Module]) -> FitSetup:
    prior = experiment.prior.plugin if experiment.prior else None
    return FitSetup(experiment.settings.fit, prior, network, job.info)


def finite_columns(columns: Mapping[str, float | None]) -> Record:
    numbers = {name: None if value is None else float(value) for name, value in columns.items()}
    for name, value in numbers.items():
        if value is not None and not math.isfinite(value):
            raise DivergenceError(f"{name} is not finite")
    return numbers
