from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.readers.hub import read_hub
from spinbench_plugins.readers.idx import find_idx, idx_names, read_idx
from spinbench_plugins.readers.parquet import find_parquet, read_parquet

_SHAPE = (1, 28, 28)
_ROWS = {"train": 60_000, "test": 10_000}


class Mnist(Task):
    """MNIST: 70,000 handwritten digits of 28 x 28 pixels (LeCun, Cortes and Burges)."""

    version = "1"
    folders: ClassVar[tuple[str, ...]] = ("MNIST",)
    repository: ClassVar[str] = "ylecun/mnist"
    default_ood: ClassVar[str] = "fashion-mnist"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # The published runs cropped and even mirrored digits. Elsewhere that would only make the
        # ELBO's count of observations untrue.
        augment = {"crop": 4, "flip": True} if protocol == "paper" else {}
        return {"ood": [self.default_ood], "augment": augment}

    def load(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            columns = ("image", "label")
            images, labels = read_hub(self.repository, split, columns, _SHAPE, source.cache)
        else:
            images, labels = _read_folder(source.folder, split)
        return Split(images, labels, classes=10, partial=len(labels) < _ROWS[split])


def _read_folder(folder: Path, split: str) -> tuple[NDArray[Any], NDArray[Any]]:
    names = idx_names(split)
    image_file, label_file = (find_idx(folder, name) for name in names)
    if image_file and label_file:
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        if len(images) != len(labels):
            raise InputError(
                f"{image_file}: has {len(images)} images, but {label_file.name} has "
                f"{len(labels)} labels. Download both again."
            )
        return images[:, None], labels
    if shards := find_parquet(folder, split):
        return read_parquet(shards, "image", "label", _SHAPE)
    raise InputError(
        f"{folder}: has neither {names[bool(image_file)]}[.gz] nor {split}-*.parquet. "
        "Add the missing files, or leave this folder out to download the data."
    )
