"""The columns that describe a predictive distribution, with a value for each row."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from spinbench.contracts.settings import Averaging
from spinbench.metrics.classification import log_predictive
from spinbench.metrics.draws import Block, RowTable
from spinbench.metrics.ood import uncertainty_scores
from spinbench.metrics.regression import mixture

Columns = dict[str, list[Any]]

_BISECTIONS = 60
_STDS_THAT_BRACKET_A_QUANTILE = 3


def regression_columns(blocks: Iterable[Block], labelled: bool) -> Columns:
    """`low` and `high` bound the central 95 % of the draws' mixture, as `coverage95` takes it."""
    table = RowTable()
    for outputs, targets in blocks:
        predictive = mixture(outputs)
        table.add({"mean": predictive.mean, "std": predictive.stddev})
        table.add({"low": _quantile(outputs, 0.025), "high": _quantile(outputs, 0.975)})
        if labelled:
            table.add({"target": targets, "nll": -predictive.log_prob(targets.double())})
    return {name: values.tolist() for name, values in table.columns().items()}


def classification_columns(
    blocks: Iterable[Block], labelled: bool, classes: Sequence[str], average: Averaging
) -> Columns:
    """The probabilities are those behind the row's accuracy and NLL."""
    table = RowTable()
    for logits, targets in blocks:
        log_probs = log_predictive(logits, average)
        probabilities = log_probs.exp()
        table.add({"prediction": log_probs.argmax(1)})
        table.add({f"p_{name}": probabilities[:, i] for i, name in enumerate(classes)})
        table.add({"entropy": torch.special.entr(probabilities).sum(1)})
        table.add({"mutual_information": uncertainty_scores(logits)["mi"]})
        if labelled:
            table.add({"target": targets, "nll": -log_probs.gather(1, targets[:, None])[:, 0]})
    columns = {name: values.tolist() for name, values in table.columns().items()}
    values = _class_values(classes)
    for name in columns.keys() & {"prediction", "target"}:
        columns[name] = [values[int(number)] for number in columns[name]]
    return columns


def _quantile(outputs: Tensor, share: float) -> Tensor:
    """By bisection, as a mixture's quantiles have no closed form."""
    means, stds = outputs.double().unbind(-1)
    reach, predictive = _STDS_THAT_BRACKET_A_QUANTILE * stds, mixture(outputs)
    low, high = (means - reach).amin(0), (means + reach).amax(0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_below = predictive.cdf(middle) < share
        low, high = middle.where(is_below, low), high.where(is_below, middle)
    return (low + high) / 2


def _class_values(classes: Sequence[str]) -> Sequence[str | float]:
    """Numbers, if every name spells one exactly: -1 does, and 007 does not."""
    for kind in (int, float):
        try:
            numbers = [kind(name) for name in classes]
        except ValueError:
            continue
        if [f"{number:.15g}" for number in numbers] == list(classes):
            return numbers
    return classes
