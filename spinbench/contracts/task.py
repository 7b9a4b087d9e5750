"""The contract of a task."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from numpy.typing import NDArray

from spinbench.contracts.lazy import LazyArray
from spinbench.contracts.plugin import PluginWithRecipe
from spinbench.errors import InputError

VOID = 255
"""The label of a pixel that neither trains nor counts."""


@dataclass(frozen=True)
class Split:
    """Decoded data.

    `inputs` are uint8 images `(rows, channels, height, width)` or float features
    `(rows, features)`, NaN where blank. `targets` are class numbers from 0, uint8 masks
    `(rows, height, width)` of them, or floats when `classes` is None.
    """

    inputs: NDArray[Any] | LazyArray
    targets: NDArray[Any] | LazyArray
    classes: int | None = None
    partial: bool = False
    """True for a sample of the published split."""
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class DataSource:
    """Where a task may look for its files."""

    folder: Path | None
    """The task's own folder under `--data`. None when it has none: download, or raise."""
    cache: Path
    """A folder for downloads, which may not exist yet."""
    bases: tuple[Path, ...] = (Path(),)

    def find(self, path: str) -> Path:
        """A path from a task's options: beside the suite, under `--data`, or where the user is."""
        candidates = dict.fromkeys(base / Path(path).expanduser() for base in self.bases)
        for candidate in candidates:
            if candidate.exists():
                return candidate
        tried = ", ".join(map(str, candidates))
        raise InputError(f"{path}: no such file or folder (tried {tried}). Correct the path.")


@dataclass(frozen=True)
class DataInfo:
    """What a model has to know about the data."""

    kind: Literal["classification", "regression", "segmentation"]
    input_shape: tuple[int, ...]
    outputs: int


@dataclass(frozen=True)
class DataSize:
    """The shape and size of a whole data set. `train_rows` includes the validation rows."""

    info: DataInfo
    train_rows: int
    test_rows: int


class Task(PluginWithRecipe):
    """A data set. The core holds out validation rows and standardises the inputs."""

    folders: ClassVar[tuple[str, ...]] = ()
    """The publisher's names for the data folder or archive, tried after the task's own name."""

    model_options: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Default options for models on this task, by model name."""

    keeps_own_units: ClassVar[bool] = False
    """True leaves inputs and targets unstandardised."""

    overlapping_splits: ClassVar[bool] = False
    """True if seeds split the same rows differently, which makes their results dependent."""

    @abstractmethod
    def load(self, split: Literal["train", "test"], source: DataSource) -> Split:
        """Read one split and no other. Raise `InputError` for missing or damaged files."""

    def expected_size(self) -> DataSize | None:
        """The size of the data, if it is known without reading or downloading anything.

        It serves only to forecast the work of a run. The files at hand may be a smaller sample.
        """
        return None

    def for_seed(self, seed: int) -> Self:
        """The task that a seed runs on, for data that differ by seed."""
        return self

    def load_validation(self, source: DataSource) -> Split | None:
        """Validation rows of its own. Without them, a tenth of the training rows is held out."""
        return None

    def known_noise_std(self) -> float | None:
        """The observation noise of a regression, where it is known and so is not learned."""
        return None

    def generating_weights(self) -> NDArray[Any] | None:
        """The flat weights that made the data. They stand in for dense training."""
        return None
