from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, model_validator

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.tasks.hub import HubSet, find_parquet, read_parquet
from spinbench_plugins.tasks.images import Labelled, default_size
from spinbench_plugins.tasks.published import CROP_AND_FLIP
from spinbench_plugins.tasks.splitting import TestShare, split_of_images

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label")
_TEST_SPLITS = ("test", "validation", "valid", "val")


class Huggingface(Task):
    """Any image classification set on the Hugging Face hub, or a folder of its Parquet files."""

    version = "2"

    repository: str | None = None
    path: str | None = None
    config: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    train_split: str = "train"
    test_split: str | None = None
    test_share: TestShare | None = None
    size: PositiveInt | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.repository is None) == (self.path is None):
            raise ValueError('needs either repository = "owner/name" or path = "folder".')
        if self.test_split and self.test_share:
            raise ValueError("takes test_split or test_share, not both. Remove one.")
        return self

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"augment": CROP_AND_FLIP}

    def load(self, split: str, source: DataSource) -> Split:
        own_test = split == "test" and not self.test_share
        found = train = self._read([self.train_split], source)
        if own_test:
            found = self._read([self.test_split] if self.test_split else _TEST_SPLITS, source)
        names, labels = self._numbered(found.labels, train)
        size = self.size or default_size(train.images[0])
        numbered = Labelled(found.images, labels, names)
        return split_of_images(split, numbered, size, self.test_share, source)

    def _read(self, splits: Sequence[str], source: DataSource) -> Labelled:
        images = [self.image_column] if self.image_column else _IMAGE_COLUMNS
        labels = [self.label_column] if self.label_column else _LABEL_COLUMNS
        if self.repository:
            advice = "download its Parquet files and name their folder in `path`"
            return HubSet(self.repository, self.config, images, labels, advice).read(
                splits, source.cache
            )
        folder = source.find(self.path or "") / (self.config or "")
        for split in splits:
            if files := find_parquet(folder, split):
                return read_parquet(files, images, labels)
        raise InputError(
            f"{folder}: has no {splits[0]}-*.parquet. Name the split in the task's options, "
            "or set test_share."
        )

    def _numbered(
        self, labels: NDArray[Any], train: Labelled
    ) -> tuple[tuple[str, ...], NDArray[Any]]:
        """Class names and numbers. Without declared classes, they are the training labels."""
        declared = bool(train.names) and train.labels.dtype.kind in "iu"
        known = np.arange(len(train.names)) if declared else np.unique(train.labels)
        unknown = labels[~np.isin(labels, known)]
        if len(unknown):
            raise InputError(
                f"{self.repository or self.path}: the label {unknown[0]} is not a training class. "
                "If that split is unlabelled, name another in test_split."
            )
        return train.names if declared else tuple(map(str, known)), np.searchsorted(known, labels)
