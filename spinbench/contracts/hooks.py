"""The pluggy hooks. An implementation names only the arguments that it wants."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import pluggy

if TYPE_CHECKING:
    from torch import Tensor

    from spinbench.contracts.plugin import Plugin

hookspec = pluggy.HookspecMarker("spinbench")
hookimpl = pluggy.HookimplMarker("spinbench")


@dataclass(frozen=True)
class Predictions:
    """A fit's outputs on the test split, on the CPU."""

    kind: str
    outputs: "Tensor"
    """`(draws, rows, classes)` logits, or `(draws, rows, 2)` means and noise sds."""
    targets: "Tensor"


@dataclass(frozen=True)
class StageEvent:
    """Something that happened to a stage, as `spinbench_observe` is told of it."""

    type: Literal["started", "epoch", "finished", "failed"]
    kind: str
    key: str
    title: str
    epoch: int = 0
    epochs: int = 0
    values: Mapping[str, float] = field(default_factory=dict)
    message: str = ""


@hookspec
def spinbench_plugins() -> "Iterable[tuple[str, type[Plugin]]] | None":
    """Offer plugins as pairs of a name and a class."""


@hookspec
def spinbench_metrics(predictions: Predictions) -> Mapping[str, float] | None:
    """Adds columns to the results. Not called for segmentation."""


@hookspec
def spinbench_observe(event: StageEvent) -> None:
    """Watch stages start, train, finish and fail."""
