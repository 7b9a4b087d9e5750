"""The contract of a task."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from spinbench.contracts.plugin import PluginWithRecipe


@dataclass(frozen=True)
class Split:
    """Decoded data.

    `inputs` are uint8 images `(rows, channels, height, width)` or float features
    `(rows, features)`. `targets` are class numbers from 0, or floats when `classes` is None.
    """

    inputs: NDArray[Any]
    targets: NDArray[Any]
    classes: int | None = None
    partial: bool = False
    """True for a sample of the published split."""


@dataclass(frozen=True)
class DataSource:
    """Where a task may look for its files."""

    folder: Path | None
    """The task's own folder under `--data`. None when it has none: download, or raise."""
    cache: Path
    """A folder for downloads, which may not exist yet."""


@dataclass(frozen=True)
class DataInfo:
    """What a model has to know about the data."""

    kind: Literal["classification", "regression"]
    input_shape: tuple[int, ...]
    outputs: int


class Task(PluginWithRecipe):
    """A data set. The core holds out validation rows and standardises the inputs."""

    folders: ClassVar[tuple[str, ...]] = ()
    """The publisher's names for the data folder, tried after the task's own name."""

    model_options: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Default options for models on this task, by model name."""

    @abstractmethod
    def load(self, split: Literal["train", "test"], source: DataSource) -> Split:
        """Read one split and no other. Raise `InputError` for missing or damaged files."""
