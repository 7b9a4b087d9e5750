"""The contract of a task: the plugin that provides a data set."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from spinbench.contracts.lazy import LazyArray, inputs_and_targets
from spinbench.contracts.plugin import PluginWithRecipe
from spinbench.errors import InputError

VOID = 255
"""The label of a pixel that is left out of training and of scoring."""


@dataclass(frozen=True)
class Split:
    """One part of a data set, such as its training rows: inputs, and a target for each.

    `inputs` have one of four forms:

    - Images: uint8 `(rows, channels, height, width)`. They are standardised by channel.
    - Features: numbers `(rows, features)`, NaN where blank. They are standardised by feature.
    - Text: strings `(rows,)`, in an array of objects. The model turns them into tokens.
    - Anything else, which reaches the model as it is. See `as_is`.

    `targets` are class numbers from 0, masks `(rows, height, width)` of class numbers, or floats
    when `classes` is None.
    """

    inputs: NDArray[Any] | LazyArray
    targets: NDArray[Any] | LazyArray
    classes: int | None = None
    partial: bool = False
    """True for a sample of the published split."""
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    as_is: bool = False
    """True hands the inputs to the model unscaled: floats as float32, and integers as int64.

    Token ids need it. It is implied for floats with more than two axes.
    """
    notes: tuple[str, ...] = ()
    """How the task understood its files, in sentences. A run shows the training split's once."""
    groups: NDArray[Any] | None = None
    """A number for each row. Rows that share one are held out for validation together."""
    identity: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Columns that say which row is which. Predictions for the test split carry them."""
    reading: Mapping[str, Any] | None = None
    """What the training rows decided about reading inputs, as JSON. `load_inputs` gets it back."""

    @classmethod
    def from_dataset(cls, dataset: Dataset[Any], classes: int | None) -> Self:
        """A split of a torch `Dataset` of `(input, target)` pairs. Regression has `classes=None`.

        Inputs reach the model as they are, unless they are uint8 images.
        """
        inputs, targets = inputs_and_targets(dataset)
        are_images = len(inputs.shape) == 4 and inputs.dtype == "uint8"
        return cls(inputs, targets, classes, as_is=not are_images)


def held_out(ranks: NDArray[Any], wanted: float, groups: NDArray[Any] | None) -> NDArray[Any]:
    """Which rows to hold out: about `wanted` of them, by lowest rank, and only whole groups.

    A group has the rank of its first row. One that would fill the held-out part alone stays in.
    """
    if groups is not None:
        _, first, group, sizes = np.unique(groups, True, True, True)
        order = np.argsort(ranks[first])
        order = order[sizes[order] <= max(wanted, 2 * np.median(sizes))]
        rows_before = np.cumsum(sizes[order]) - sizes[order]
        chosen = np.isin(group, order[rows_before < wanted])
        if not chosen.all():
            return chosen
    return ranks < wanted


@dataclass(frozen=True)
class DataSource:
    """The places where a task may look for its files."""

    folder: Path | None
    """The task's own folder under `--data`. If it is None, download the data or raise."""
    cache: Path
    """A folder for downloads, which may not exist yet."""
    bases: tuple[Path, ...] = (Path(),)
    """The folders that `find` tries, in order."""
    stored_version: str | None = None
    """When a stored row is opened: the version that its task had then."""
    reading: Mapping[str, Any] | None = None
    """For `load_inputs`: the `reading` of the split that the row was trained on."""

    def find(self, path: str) -> Path:
        """Look for a path beside the suite, then under `--data`, then in the working folder."""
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
    """The shape of one row's input."""
    outputs: int
    """The number of classes, or 1 for regression."""
    as_is: Literal["float32", "int64"] | None = None
    """The dtype of inputs that reach the model as they are. None for images and features."""
    is_text: bool = False
    """Then inputs are token ids. There may be any number in a row, though `input_shape` is (1,)."""

    @property
    def is_image(self) -> bool:
        """Whether the inputs are pixels, which may be resized, augmented and perturbed."""
        return len(self.input_shape) == 3 and self.as_is is None


@dataclass(frozen=True)
class DataSize:
    """The shape and size of a whole data set. `train_rows` includes the validation rows."""

    info: DataInfo
    train_rows: int
    test_rows: int


class Task(PluginWithRecipe):
    """A data set. Implement `load`; the core holds out validation rows and scales the inputs."""

    folders: ClassVar[tuple[str, ...]] = ()
    """The publisher's names for the data folder or archive, tried after the task's own name."""

    model_options: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Default options for models on this task, by model name."""

    keeps_own_units: ClassVar[bool] = False
    """True leaves inputs and targets unstandardised."""

    overlapping_splits: ClassVar[bool] = False
    """True if seeds split the same rows differently, which makes their results dependent."""

    row_order_varies: ClassVar[bool] = False
    """True if copies of the data hold the same rows in different orders.

    The core then orders the rows by their content, so that every copy gives the same results.
    """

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
        """The task's own validation rows. If None, a tenth of the training rows is held out."""
        return None

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[NDArray[Any] | LazyArray, Mapping[str, Sequence[Any]]] | None:
        """A user's new file or folder for `predict`, prepared as `load` prepares its rows.

        Return inputs whose rows have this `shape`, and columns that say which row is which, such
        as `{"file": names}`. If None, a task of images reads a folder as `image-folder` does.
        """
        return None

    def known_noise_std(self) -> float | None:
        """The sd of a regression's observation noise, if it is known. It is then not learned."""
        return None

    def generating_weights(self) -> NDArray[Any] | None:
        """The flat weights of the network that made the data. They replace dense training."""
        return None
