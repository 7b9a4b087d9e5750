"""The stage that runs a method."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.learned_scale import with_learned_scale
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TrainingInputs
from spinbench.contracts.identity import is_built_in
from spinbench.contracts.method import FitSetup
from spinbench.contracts.settings import TrainingSettings
from spinbench.errors import DivergenceError
from spinbench.runner.context import FittedRow
from spinbench.runner.device import own_randomness
from spinbench.runner.features import varying_in_fit
from spinbench.runner.job import Job
from spinbench.runner.models import as_it_came, model_outputs
from spinbench.runner.noise import set_noise, takes_noise_from_validation
from spinbench.store.records import FitResult, NetworkResult
from spinbench.training.compiling import calls_repay_compiling, compiled_function
from spinbench.training.loop import Epoch, Objective
from spinbench.training.optimizer import rate_factor

_STILL_IMPROVING_NATS = 0.05
# Fixed, since `evaluate.samples` is no part of a fit's key.
_NOISE_DRAWS = 30
_ROWS_AT_ONCE = 1024


class FitTrainer:
    """The `Trainer` that a method is handed: the core's loop, on the data of one fit stage."""

    def __init__(self, job: Job, module: nn.Module) -> None:
        self._job, self._context = job, job.context
        settings = job.context.settings
        self._varying = varying_in_fit(settings, settings.fit, job.stage.experiment.method.plugin)
        self._features = job.context.features(module, self._varying)
        self.observations = job.context.catalog.observations(job.stage.splits["train"])

    def train(self, module: nn.Module, **objective: Any) -> None:
        context, settings = self._context, self._context.settings.fit
        if objective.get("update") and (objective.get("penalty") or objective.get("scales")):
            raise ValueError("an update replaces the loss: drop penalty and scales")
        for part in module.modules():
            if settings.layers and isinstance(part, BayesianNetwork) and part.layers is None:
                raise ValueError("the method ignores fit.layers. Pass it on to BayesianNetwork")
        so_far = FittedRow(module, self._job.stage.experiment.method.plugin, settings, context)

        def validation_nll() -> float:
            predictor = so_far.predictor(settings.validation_samples, rough=settings.keep == "last")
            return context.validation_nll(predictor, settings.validation_average)

        objective |= {"scale_lr": settings.scale_lr, "penalty_warmup": settings.kl_warmup}
        self._job.train(module, "fit", Objective(validation_nll, **objective), self._varying)

    def compiles(self, calls: int) -> bool:
        wanted = self._job.compiled
        return calls_repay_compiling(self._context.device, calls) if wanted is None else wanted

    def compiled(
        self, function: Callable[..., Tensor], examples: Sequence[Tensor]
    ) -> Callable[..., Tensor]:
        compiled = compiled_function(function, examples)
        self._job.compiled_a_function |= compiled is not function
        return compiled

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self._features.of(self._context.on_device("train")).in_order(size)

    def validation_inputs(self, rows: int) -> Tensor:
        return next(self._features.of(self._context.on_device("validation")).in_order(rows))[0]

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._context.likelihood.loss(outputs, targets)


def fit(job: Job) -> FittedRow:
    """Have the stage's method build its module and fit it."""
    experiment, context = job.stage.experiment, job.context
    method, settings = experiment.method.plugin, experiment.settings.fit
    written = experiment.prior.plugin if experiment.prior else None
    prior = with_learned_scale(written, settings.learn_scale)
    setup = FitSetup(settings, prior, lambda name: _network(job, name), context.info)
    inputs = TrainingInputs(
        lambda: (x for x, _ in context.on_device("train").in_order(_ROWS_AT_ONCE))
    )
    with inputs.offered():
        fitted = FittedRow(method.build(setup).to(context.device), method, settings, context)
        method.fit(fitted.module, setup, FitTrainer(job, fitted.module))
    job.read_inputs = inputs.were_read
    reads_noise = method.reads is None or "noise" in method.reads
    if reads_noise and takes_noise_from_validation(settings, context):
        set_noise(fitted.module, fitted.predictor(_NOISE_DRAWS), context)
    return fitted


def run_fit(job: Job) -> FitResult:
    experiment, context = job.stage.experiment, job.context
    method, settings = experiment.method.plugin, experiment.settings.fit
    networks = {
        role: job.need(parent).result_as(NetworkResult)
        for role, parent in job.stage.parents.items()
    }
    module = fit(job).module
    with torch.no_grad():
        columns: dict[str, Any] = finite_columns(method.report(module.eval()))
    job.save({"module": module.state_dict()})

    priors = [part.prior_traits() for part in module.modules() if isinstance(part, BayesianNetwork)]
    if job.read_inputs or any(traits.fitted_parameters for traits in priors):
        columns["data_dependent"] = True
    if not is_built_in(type(context.model)):
        columns["model_outputs"] = model_outputs(context.model, context.info)
    columns["sparsity"] = networks["pruned"].sparsity if "pruned" in networks else None
    if job.histories and (kl := columns.get("kl")) is not None:
        history = job.histories[-1]
        observations = context.catalog.observations(job.stage.splits["train"])
        if not any(traits.has_output_term for traits in priors):
            columns["elbo"] = -(history.epochs[history.kept]["nll"] + kl / observations)
        if settings.kl == "sum":
            columns["still_improving"] = still_improving(history.epochs, settings)
    return FitResult.model_validate(columns)


def still_improving(epochs: Sequence[Epoch], settings: TrainingSettings) -> bool:
    """Whether the last fifth of training gained 0.05 nats a row that its lower rate can't explain.

    At an optimum, the noise of the steps adds a loss in proportion to the rate. Progress goes with
    the sum of the rates so far. A regression over the last three fifths tells the two apart.
    """
    losses, count = np.array([epoch["nll"] + epoch["kl"] for epoch in epochs]), len(epochs)
    if count < 2:
        return True
    fifth = max(1, count // 5)

    def last_fall(values: Any) -> float:
        return float(values[-2 * fifth : -fifth].mean() - values[-fifth:].mean())

    gain = last_fall(losses)
    if fifth > 1:
        rates = np.array([rate_factor(settings, 2 * n + 1, 2 * count) for n in range(count)])
        travelled = rates.cumsum() - rates / 2
        causes = np.column_stack([travelled, rates, np.ones(count)])
        slope = np.linalg.lstsq(causes[-3 * fifth :], losses[-3 * fifth :], rcond=None)[0][0]
        gain = min(gain, last_fall(slope * travelled))
    return gain > _STILL_IMPROVING_NATS


def finite_columns(columns: Mapping[str, float | None]) -> dict[str, float | None]:
    numbers = {name: None if value is None else float(value) for name, value in columns.items()}
    for name, value in numbers.items():
        if value is not None and not math.isfinite(value):
            raise DivergenceError(f"{name} is not finite")
    return numbers


def _network(job: Job, name: str) -> nn.Module:
    """What a method gets from `FitSetup.network`."""
    method, context = job.stage.experiment.method, job.context
    if name == "fresh":
        fresh = context.fresh_network()
        if method.plugin.trains_like_dense:
            context.model.initialize(fresh.model, context.info)
        return fresh.to(context.device)
    if name == "pretrained":
        with own_randomness():
            network = context.fresh_network()
        network.model = as_it_came(context.model, context.info)
        return network.to(context.device)
    if name not in job.stage.parents:
        raise ValueError(f"'{method.name}' must list the {name} network in `needs`")
    # Without advancing the random stream, so that every prior gets the same random start.
    with torch.random.fork_rng(devices=[]):
        return job.network_of(job.stage.parents[name])
