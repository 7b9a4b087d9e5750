"""What is known about each metric: its name in words, its direction, and where it is shown."""

import math
from typing import NamedTuple


class Metric(NamedTuple):
    """A numeric column of the results."""

    title: str
    direction: int = 0
    """1 if lower values are better, -1 if higher ones are, and 0 if neither."""
    least: float = -math.inf
    most: float = math.inf
    shown_in: tuple[str, ...] = ()
    """The tables that show it unasked: those of "results", and those of the "board"."""

    @property
    def which_is_better(self) -> str:
        return {1: "lower is better", -1: "higher is better", 0: ""}[self.direction]

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.which_is_better})" if self.direction else self.title


_LOWER, _HIGHER, _NEITHER = 1, -1, 0
_EVERYWHERE = ("results", "board")
METRICS = {
    "accuracy": Metric("Accuracy", _HIGHER, 0, 1, _EVERYWHERE),
    "rmse": Metric("RMSE", _LOWER, 0, shown_in=_EVERYWHERE),
    "miou": Metric("mIoU", _HIGHER, 0, 1, _EVERYWHERE),
    "pixel_accuracy": Metric("Pixel accuracy", _HIGHER, 0, 1, _EVERYWHERE),
    "nll": Metric("NLL", _LOWER, shown_in=_EVERYWHERE),
    "ece": Metric("ECE", _LOWER, 0, 1, _EVERYWHERE),
    "crps": Metric("CRPS", _LOWER, 0, shown_in=_EVERYWHERE),
    "coverage95": Metric("Coverage", _NEITHER, 0, 1, ("results",)),
    "auroc_entropy": Metric("OOD AUROC", _HIGHER, 0, 1, _EVERYWHERE),
    "r_hat_95": Metric("R-hat, 95th percentile", shown_in=("results",)),
    "ess_median": Metric("Median ESS", shown_in=("results",)),
    "sparsity": Metric("Sparsity", _NEITHER, 0, 1, ("results",)),
    "nll_shift": Metric("Shifted NLL", _LOWER, 0, shown_in=_EVERYWHERE),
    "accuracy_shift": Metric("Shifted accuracy", _HIGHER, 0, 1, _EVERYWHERE),
    "ece_shift": Metric("Shifted ECE", _LOWER, 0, 1, _EVERYWHERE),
    "r_hat": Metric("Worst R-hat"),
    "ess": Metric("Least ESS"),
    "nll_joint": Metric("Joint NLL", _LOWER),
    "validation_nll": Metric("Validation NLL", _LOWER),
    "nll_scaled": Metric("Scaled NLL", _LOWER, 0),
    "ece_scaled": Metric("Scaled ECE", _LOWER, 0, 1),
    "temperature": Metric("Temperature", _NEITHER, 0),
    "brier": Metric("Brier score", _LOWER, 0, 2),
    "aurc": Metric("AURC", _LOWER, 0, 1),
    "fwiou": Metric("fwIoU", _HIGHER, 0, 1),
    "auroc_msp": Metric("OOD AUROC by confidence", _HIGHER, 0, 1),
    "auroc_mi": Metric("OOD AUROC by disagreement", _HIGHER, 0, 1),
    "fpr95": Metric("FPR at 95 %", _LOWER, 0, 1),
    "active_share": Metric("Active share", _NEITHER, 0, 1),
}


def metric_named(column: str) -> Metric:
    """Also for a column such as `nll_shift/rotate@3`, and for one that a plugin has added."""
    return METRICS.get(column) or METRICS.get(column.partition("/")[0], Metric(""))._replace(
        title=column
    )


def shown_in(table: str) -> list[str]:
    return [name for name, metric in METRICS.items() if table in metric.shown_in]
