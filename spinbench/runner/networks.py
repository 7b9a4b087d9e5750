"""The stages that make deterministic networks: dense training, pruning, and the search."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from spinbench.bayes.layout import assign, prunable_weights
from spinbench.bayes.selection import select_bayesian_layers
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.pruner import PruneStep
from spinbench.runner.features import varying_in
from spinbench.runner.job import Job
from spinbench.runner.noise import best_noise, set_noise, takes_noise_from_validation
from spinbench.runner.plan import Stage
from spinbench.store.records import NetworkResult
from spinbench.torch_private import multiply_each
from spinbench.training.loop import Objective


def run_dense(job: Job) -> NetworkResult:
    """Train the dense network, unless a checkpoint or the task's true weights stand in for it."""
    experiment, context = job.stage.experiment, job.context
    network, true_weights = context.fresh_network(), experiment.task.plugin.generating_weights()
    if experiment.checkpoint:
        experiment.checkpoint.load_into(network.model)
    elif true_weights is not None:
        assign(network, torch.tensor(true_weights))
    else:
        context.model.initialize(network.model, context.info)
    network.to(context.device)

    if experiment.checkpoint or true_weights is not None:
        nll = context.validation_nll(context.predictor(network))
        if not math.isfinite(nll):
            raise ValueError("the checkpoint's predictions are not finite")
    else:
        nll = _train(job, network, "dense")
    job.save({"module": network.state_dict()})
    return NetworkResult(sparsity=0.0, validation_nll=nll, dense_validation_nll=nll)


def run_prune(job: Job) -> NetworkResult:
    """Prune the previous step's network further, and fine-tune it with the masks held."""
    context, sparsity = job.context, job.stage.inputs["sparsity"]
    previous = job.stage.parents["previous"]
    dense_nll = job.need(previous).result_as(NetworkResult).dense_validation_nll
    # The pruner gets a copy, so that nothing it does to the network reaches the fine-tuning.
    masks = _choose_masks(job, job.network_of(previous), job.load(previous).get("masks", {}))
    network = job.network_of(previous)
    weights = _prunable(job, network)
    factors = [masks[name].to(weight.dtype) for name, weight in weights.items()]

    @torch.no_grad()
    def hold_masks(*_: int) -> None:
        multiply_each(list(weights.values()), factors)

    hold_masks()
    stop_at = dense_nll if context.settings.prune.early_stop else -math.inf
    recovery = {"stop_at": stop_at, "validates_each_pass": True}
    nll = _train(job, network, "finetune", sparsity, after_step=hold_masks, **recovery)
    job.save({"module": network.state_dict(), "masks": masks})
    if all(mask.all() for mask in masks.values()):
        # The share was less than one weight.
        sparsity = 0.0
    return NetworkResult(sparsity=sparsity, validation_nll=nll, dense_validation_nll=dense_nll)


def run_search(job: Job) -> NetworkResult:
    """Take the last step before the first that stays above the dense NLL plus the tolerance."""
    chosen = job.stage.parents["dense"]
    result = job.need(chosen).result_as(NetworkResult)
    tried = []
    for step in job.stage.candidates:
        tried.append(job.need(step).result_as(NetworkResult))
        if ends_search(job.stage, tried[-1]):
            break
        chosen, result = step, tried[-1]
    job.save(job.load(chosen))
    return result.model_copy(update={"tried": tried})


def ends_search(search: Stage, step: NetworkResult) -> bool:
    """Whether a pruning step has failed to recover the dense network's validation NLL."""
    return bool(step.validation_nll > step.dense_validation_nll + search.inputs["tolerance"])


def _train(job: Job, network: TaskNetwork, table: str, *stream: object, **objective: Any) -> float:
    """Returns the validation NLL. `objective` has further fields of the Objective."""
    context, varying = job.context, varying_in(job.context.settings, table)
    predictor = context.predictor(network, varying=varying)
    from_validation = takes_noise_from_validation(getattr(context.settings, table), context)

    def validation_nll() -> float:
        if from_validation:
            return best_noise(predictor, context)[1]
        return context.validation_nll(predictor)

    nll = job.train(network, table, Objective(validation_nll, **objective), varying, *stream)
    if from_validation:
        set_noise(network, predictor, context)
    return nll


def _prunable(job: Job, network: TaskNetwork) -> dict[str, Tensor]:
    patterns = job.context.settings.prune.layers
    return prunable_weights(
        network, select_bayesian_layers(network, patterns) if patterns else None
    )


def _choose_masks(
    job: Job, network: TaskNetwork, stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    experiment, context = job.stage.experiment, job.context
    weights, stored = _prunable(job, network), network.current_masks(stored)
    kept = {
        name: stored.get(name, torch.ones_like(weight, dtype=torch.bool)).to(weight.device)
        for name, weight in weights.items()
    }

    def losses() -> Iterator[Tensor]:
        features = context.features(network, varying_in(context.settings, "finetune"))
        batches = context.batches(context.settings.finetune, features)
        for inputs, targets in batches.epoch(context.seed("scores")):
            yield context.likelihood.loss(network(inputs), targets)

    reference = None
    if followed := job.stage.parents.get("reference"):
        job.need(followed)
        followed_masks = network.current_masks(job.load(followed)["masks"])
        reference = {name: mask.to(context.device) for name, mask in followed_masks.items()}
    step = PruneStep(network.eval(), weights, kept, job.stage.inputs["sparsity"], losses, reference)
    masks = dict(experiment.pruner.plugin.masks(step))
    _check_masks(masks, step, f"the pruner '{experiment.pruner.name}'")
    return masks


def _check_masks(masks: Mapping[str, Tensor], step: PruneStep, pruner: str) -> None:
    for name, before in step.kept.items():
        mask = masks.get(name)
        if mask is None or mask.shape != before.shape or mask.dtype != torch.bool:
            raise ValueError(f"{pruner} must give {name} a boolean mask of {tuple(before.shape)}")
        if (mask & ~before).any():
            raise ValueError(f"{pruner} brought back weights of {name} that were already pruned")
    total = sum(mask.numel() for mask in step.kept.values())
    pruned = sum(int((~masks[name]).sum()) for name in step.kept)
    # Rounding layer by layer may miss by one weight in each.
    if abs(pruned - step.sparsity * total) > len(step.kept):
        raise ValueError(f"{pruner} reached sparsity {pruned / total:.4f}, not {step.sparsity}")
