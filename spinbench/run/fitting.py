"""The stage that runs a method."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.identity import is_built_in
from spinbench.contracts.method import FitSetup
from spinbench.contracts.settings import TrainingSettings
from spinbench.errors import DivergenceError
from spinbench.run.fitted import FittedRow
from spinbench.run.job import Job
from spinbench.run.models import model_outputs
from spinbench.run.noise import set_noise, takes_noise_from_validation
from spinbench.store.records import FitResult, NetworkResult
from spinbench.training.loop import Epoch
from spinbench.training.optimizer import rate_factor
from spinbench.training.trainer import LoopTrainer

_STILL_IMPROVING_NATS = 0.05
# Fixed, since `evaluate.samples` is no part of a fit's key.
_NOISE_DRAWS = 30


def run_fit(job: Job) -> FitResult:
    experiment, context = job.stage.experiment, job.context
    method, settings = experiment.method.plugin, experiment.settings.fit
    networks = {
        role: job.need(parent).result_as(NetworkResult)
        for role, parent in job.stage.parents.items()
    }
    prior = experiment.prior.plugin if experiment.prior else None
    setup = FitSetup(settings, prior, lambda name: _network(job, name), context.info)
    trainer = _trainer(job)
    module = method.build(setup).to(context.device)
    method.fit(module, setup, trainer)
    reads_noise = method.reads is None or "noise" in method.reads
    if reads_noise and takes_noise_from_validation(settings, context):
        set_noise(
            module, FittedRow(module, method, settings, context).predictor(_NOISE_DRAWS), context
        )
    with torch.no_grad():
        columns: dict[str, Any] = finite_columns(method.report(module.eval()))
    job.save({"module": module.state_dict()})

    bayesian = (part for part in module.modules() if isinstance(part, BayesianNetwork))
    if any(part.prior_traits().fitted_parameters for part in bayesian):
        columns["data_dependent"] = True
    if not is_built_in(type(context.model)):
        columns["model_outputs"] = model_outputs(context.model, context.info)
    columns["sparsity"] = networks["pruned"].sparsity if "pruned" in networks else None
    if job.histories and (kl := columns.get("kl")) is not None:
        history = job.histories[-1]
        columns["elbo"] = -(history.epochs[history.kept]["nll"] + kl / trainer.observations)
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
    if name not in job.stage.parents:
        raise ValueError(f"'{method.name}' must list the {name} network in `needs`")
    # Without advancing the random stream, so that every prior gets the same random start.
    with torch.random.fork_rng(devices=[]):
        return job.network_of(job.stage.parents[name])


def _trainer(job: Job) -> LoopTrainer:
    method, context = job.stage.experiment.method.plugin, job.context
    settings = context.settings.fit

    def validation_nll(module: nn.Module) -> float:
        so_far = FittedRow(module, method, settings, context)
        predictor = so_far.predictor(settings.validation_samples, rough=settings.keep == "last")
        return context.validation_nll(predictor, settings.validation_average)

    return LoopTrainer(
        settings,
        context.data.on_device("train"),
        context.data.observations(),
        context.likelihood,
        lambda module, objective: job.train(module, "fit", objective),
        validation_nll,
        context.data.on_device("validation"),
    )
