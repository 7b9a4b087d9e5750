"""What the published image classification sets share."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from spinbench import DataInfo, DataSize, DataSource, InputError, LazyArray, Split, Task
from spinbench_plugins.tasks.hub import HubSet, find_parquet, read_parquet
from spinbench_plugins.tasks.images import Labelled, class_names, lazy_images, read_class_folders
from spinbench_plugins.tasks.splitting import FewRows

Decoded = tuple[NDArray[Any] | LazyArray, NDArray[Any]]

CROP_AND_FLIP = {"crop": 4, "flip": True}


class PublishedImages(FewRows, Task):
    """A published set of labelled images, which users have in several layouts.

    It reads the publisher's own files, else Parquet files, else a folder for each class. Without
    a local folder it downloads `repository` from the Hugging Face hub.
    """

    version = "1"
    row_order_varies: ClassVar[bool] = True

    repository: ClassVar[str]
    config: ClassVar[str | None] = None
    columns: ClassVar[tuple[str, str]] = ("image", "label")
    test_split: ClassVar[str] = "test"
    shape: ClassVar[tuple[int, int, int]] = (3, 32, 32)
    classes: ClassVar[int] = 10
    rows: ClassVar[Mapping[str, int]]
    """The published size of each split. A smaller one is marked as partial."""
    default_ood: ClassVar[str]

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"ood": [self.default_ood], "augment": CROP_AND_FLIP}

    def expected_size(self) -> DataSize | None:
        info = DataInfo("classification", self.shape, self.classes)
        train = min(self.rows["train"], (self.shots or self.rows["train"]) * self.classes)
        return DataSize(info, train, self.test_rows or self.rows["test"])

    def load(self, split: str, source: DataSource) -> Split:
        original = source.folder and self.read_original(source.folder, split)
        images, labels = original or self._decoded(self._read_common(split, source))
        whole = Split(images, labels, self.classes, partial=len(labels) < self.rows[split])
        return self.fewer(split, whole)

    @abstractmethod
    def read_original(self, folder: Path, split: str) -> Decoded | None:
        """The split from the publisher's own files, or None if the folder has none of them."""

    @abstractmethod
    def original_name(self, split: str) -> str:
        """What to call the publisher's files in an error message."""

    def _decoded(self, found: Labelled) -> Decoded:
        return lazy_images(found.images, self.shape), found.labels

    def _read_common(self, split: str, source: DataSource) -> Labelled:
        name, folder = "train" if split == "train" else self.test_split, source.folder
        images, labels = self.columns[:1], self.columns[1:]
        if folder is None:
            advice = f"put its files in DIR/{source.cache.name}/ and pass --data DIR"
            return HubSet(self.repository, self.config, images, labels, advice).read(
                [name], source.cache
            )
        if self.config and (folder / self.config).is_dir():
            folder /= self.config
        if shards := find_parquet(folder, name):
            return read_parquet(shards, images, labels)
        names = class_names(folder / "train") or class_names(folder / name)
        if len(names) == self.classes and (folder / name).is_dir():
            return read_class_folders(folder / name, names)
        raise InputError(
            f"{folder}: has neither {self.original_name(split)}, {name}-*.parquet, nor "
            f"{self.classes} class folders in {name}/. Add the missing files, or leave this folder "
            "out to download the data."
        )
