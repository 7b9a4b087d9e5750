from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from spinbench import InputError
from spinbench_plugins.readers.idx import find_idx, idx_names, read_idx
from spinbench_plugins.tasks.published import CROP_AND_FLIP, Decoded, PublishedImages


class Mnist(PublishedImages):
    """MNIST: 70,000 handwritten digits of 28 x 28 pixels (LeCun, Cortes and Burges)."""

    version = "1"
    folders: ClassVar[tuple[str, ...]] = ("MNIST",)
    # The IDX files and the hub agree on the order, and published results depend on it.
    row_order_varies = False
    repository = "ylecun/mnist"
    shape = (1, 28, 28)
    rows = {"train": 60_000, "test": 10_000}
    default_ood = "fashion-mnist"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # The published runs cropped and even mirrored digits, which costs over a point.
        return {"ood": [self.default_ood], "augment": CROP_AND_FLIP if protocol == "paper" else {}}

    def original_name(self, split: str) -> str:
        return f"{idx_names(split)[0]}[.gz]"

    def read_original(self, folder: Path, split: str) -> Decoded | None:
        names = idx_names(split)
        image_file, label_file = (find_idx(folder, name) for name in names)
        if not (image_file or label_file):
            return None
        if not (image_file and label_file):
            raise InputError(f"{folder}: lacks {names[bool(image_file)]}[.gz]. Download it.")
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        if len(images) != len(labels):
            raise InputError(
                f"{image_file}: has {len(images)} images, but {label_file.name} has "
                f"{len(labels)} labels. Download both again."
            )
        return images[:, None], labels
