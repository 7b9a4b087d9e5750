"""The stages that make deterministic networks: dense training, pruning, and the search."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from spinbench.bayes.layout import assign, prunable_weights
from spinbench.contracts.pruner import PruneStep
from spinbench.execution.job import Job, Record
from spinbench.execution.plan import Stage
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.training.loop import Objective
from spinbench.training.task_network import TaskNetwork


def run_dense(job: Job) -> Record:
    experiment, network = job.stage.experiment, job.network()
    true_weights = experiment.task.plugin.generating_weights()
    if experiment.checkpoint or true_weights is not None:
        if experiment.checkpoint:
            experiment.checkpoint.load_into(network.model)
        else:
            assign(network, torch.tensor(true_weights))
        nll = job.validation_nll(job.predictor(network))
        if not math.isfinite(nll):
            raise ValueError("the checkpoint's predictions are not finite")
    else:
        experiment.model.plugin.initialize(network.model, job.info)
        nll = job.train(
            network, "dense", Objective(lambda: job.validation_nll(job.predictor(network)))
        )
    job.save({"module": network.state_dict()})
    return {"sparsity": 0.0, "validation_nll": nll, "dense_validation_nll": nll}


def run_prune(job: Job) -> Record:
    settings, sparsity = job.stage.experiment.settings, job.stage.inputs["sparsity"]
    previous = job.stage.parents["previous"]
    dense_nll = job.need(previous)["result"]["dense_validation_nll"]
    # The pruner gets a copy, so that nothing it does to the network reaches the fine-tuning.
    masks = _choose_masks(job, job.network(previous), job.load(previous).get("masks", {}))
    network = job.network(previous)
    weights = prunable_weights(network)
    factors = [masks[name].to(weight.dtype) for name, weight in weights.items()]

    @torch.no_grad()
    def hold_masks() -> None:
        torch._foreach_mul_(list(weights.values()), factors)

    hold_masks()
    objective = Objective(
        lambda: job.validation_nll(job.predictor(network)),
        after_step=hold_masks,
        stop_at=dense_nll if settings.prune.early_stop else -torch.inf,
    )
    nll = job.train(network, "finetune", objective, sparsity)
    job.save({"module": network.state_dict(), "masks": masks})
    return {"sparsity": sparsity, "validation_nll": nll, "dense_validation_nll": dense_nll}


def run_search(job: Job) -> Record:
    """Take the last step before the first that stays above the dense NLL plus the tolerance."""
    chosen = job.stage.parents["dense"]
    result = job.need(chosen)["result"]
    tried = []
    for step in job.stage.candidates:
        tried.append(job.need(step)["result"])
        if ends_search(job.stage, tried[-1]):
            break
        chosen, result = step, tried[-1]
    job.save(job.load(chosen))
    return {**result, "tried": tried}


def ends_search(search: Stage, step: Record) -> bool:
    """Whether a pruning step, by its result, has failed to recover."""
    return bool(step["validation_nll"] > step["dense_validation_nll"] + search.inputs["tolerance"])


def _choose_masks(
    job: Job, network: TaskNetwork, stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    experiment = job.stage.experiment
    weights = prunable_weights(network)
    kept = {
        name: stored.get(name, torch.ones_like(weight, dtype=torch.bool)).to(weight.device)
        for name, weight in weights.items()
    }

    def losses() -> Iterator[Tensor]:
        for inputs, targets in job.batches(experiment.settings.finetune).epoch(job.seed("scores")):
            yield likelihood_of(job.info).loss(network(inputs), targets)

    reference = None
    if followed := job.stage.parents.get("reference"):
        job.need(followed)
        reference = {name: m.to(job.device) for name, m in job.load(followed)["masks"].items()}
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
