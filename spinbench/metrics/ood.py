"""Out-of-distribution detection. OOD is the positive class, and higher scores point to it."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from spinbench.metrics.classification import log_predictive
from spinbench.metrics.draws import Block, RowTable


def uncertainty_scores(logits: Tensor) -> dict[str, Tensor]:
    """Per row: minus the log of the top probability, the entropy, and the mutual information."""
    mixture = log_predictive(logits, "probabilities")
    entropy = _entropy(mixture)
    information = entropy - _entropy(logits.double().log_softmax(-1)).mean(0)
    return {"msp": -mixture.amax(1), "entropy": entropy, "mi": information.clamp(min=0)}


def uncertainty_by_row(blocks: Iterable[Block]) -> dict[str, Tensor]:
    """The `uncertainty_scores` of a whole split."""
    table = RowTable()
    for logits, _ in blocks:
        table.add(uncertainty_scores(logits))
    return table.columns()


def auroc(inside: Tensor, outside: Tensor) -> float:
    from sklearn.metrics import roc_auc_score

    _require_both(inside, outside)
    is_outside = torch.cat([torch.zeros(len(inside)), torch.ones(len(outside))])
    return float(roc_auc_score(is_outside.numpy(), torch.cat([inside, outside]).numpy()))


def fpr95(inside: Tensor, outside: Tensor) -> float:
    """The share of `inside` flagged at the highest threshold that flags 95 % of `outside`."""
    _require_both(inside, outside)
    threshold = outside.sort().values[len(outside) * 5 // 100]
    return (inside >= threshold).double().mean().item()


def ood_metrics(inside: Mapping[str, Tensor], outside: Mapping[str, Tensor]) -> dict[str, float]:
    """How well each of the `uncertainty_scores` tells OOD rows from the others."""
    areas = {f"auroc_{name}": auroc(inside[name], outside[name]) for name in inside}
    return {**areas, "fpr95": fpr95(inside["msp"], outside["msp"])}


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


def _require_both(inside: Tensor, outside: Tensor) -> None:
    if not (len(inside) and len(outside)):
        raise ValueError("OOD detection needs both in-distribution and OOD rows")
