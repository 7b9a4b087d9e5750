"""What the five kinds of plugin share, and the hooks beside them.

A hook's implementation names only the arguments that it wants.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pluggy

from spinbench.contracts.options import Options

if TYPE_CHECKING:
    from torch import Tensor

hookspec = pluggy.HookspecMarker("spinbench")
hookimpl = pluggy.HookimplMarker("spinbench")


class Plugin(Options):
    """A plugin's annotated fields are its options; its docstring's first line describes it."""

    version: ClassVar[str | None] = None
    """Stored results are reused while this stays the same. Unset, the source stands in for it."""

    names_files: ClassVar[bool] = False
    """True if a built-in plugin's results depend on files that its options name. A user's may."""


class PluginWithRecipe(Plugin):
    """A plugin that can bring default settings of its own."""

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        """Defaults in the shape of a suite's tables, such as `{"dense": {"lr": 0.01}}`."""
        return {}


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
def spinbench_plugins() -> Iterable[tuple[str, type[Plugin]]] | None:
    """Offer plugins as pairs of a name and a class."""


@hookspec
def spinbench_metrics(predictions: Predictions) -> Mapping[str, float] | None:
    """Adds columns to the results. Not called for segmentation."""


@hookspec
def spinbench_observe(event: StageEvent) -> None:
    """Watch stages start, train, finish and fail."""
