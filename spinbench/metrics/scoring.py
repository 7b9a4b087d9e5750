"""Which metrics each kind of task gets."""

from collections.abc import Mapping

from torch import Tensor

from spinbench.metrics import classification, regression
from spinbench.metrics.ood import ood_metrics
from spinbench.settings import Averaging, EvaluateSettings


def predictive_nll(kind: str, outputs: Tensor, targets: Tensor, average: Averaging) -> float:
    if kind == "regression":
        return regression.nll(outputs, targets)
    return classification.nll(classification.log_predictive(outputs, average), targets)


def score(
    kind: str,
    settings: EvaluateSettings,
    validation: tuple[Tensor, Tensor],
    test: tuple[Tensor, Tensor],
    ood: Mapping[str, Tensor],
) -> dict[str, float]:
    """Score outputs and targets. Columns for OOD sets after the first end in `/<set>`."""
    if kind == "regression":
        metrics = regression.regression_metrics(*test)
    else:
        temperature = settings.temperature
        if temperature == "fit":
            temperature = classification.fit_temperature(*validation, settings.average)
        metrics = classification.classification_metrics(*test, settings.average, temperature)
    for index, (name, outputs) in enumerate(ood.items()):
        suffix = f"/{name}" if index else ""
        metrics |= {key + suffix: value for key, value in ood_metrics(test[0], outputs).items()}
    return {**metrics, "validation_nll": predictive_nll(kind, *validation, settings.average)}
