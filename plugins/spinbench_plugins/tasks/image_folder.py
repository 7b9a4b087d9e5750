from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.readers.folders import class_names, image_files, read_class_folders
from spinbench_plugins.readers.images import default_size, lazy_images
from spinbench_plugins.tasks.published import CROP_AND_FLIP
from spinbench_plugins.tasks.splitting import TestShare, rows_of

_TEST_FOLDERS = ("test", "val", "valid", "validation")


class ImageFolder(Task):
    """Your own images, in a folder for each class, with or without train/ and test/ above them."""

    version = "1"

    path: str
    size: PositiveInt | None = None
    test_share: TestShare = 0.2

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"augment": CROP_AND_FLIP}

    def load(self, split: str, source: DataSource) -> Split:
        root = source.find(self.path)
        parts = {name.lower(): root / name for name in class_names(root)}
        # A class may be called "train" too: a split has class folders in it.
        is_split = "train" in parts and bool(class_names(parts["train"]))
        train = parts["train"] if is_split else root
        tests = [
            parts[n] for n in _TEST_FOLDERS if is_split and n in parts and class_names(parts[n])
        ]
        names = [name for name in class_names(train) if image_files(train / name)]
        if len(names) < 2:
            raise InputError(f"{train}: needs a folder of images for each of at least two classes.")

        found = read_class_folders(tests[0] if tests and split == "test" else train, names)
        size = self.size or default_size(image_files(train / names[0])[0])
        images, labels = lazy_images(found.images, (3, size, size), "crop"), found.labels
        rows = slice(None) if tests else rows_of(split, len(labels), self.test_share)
        return Split(images[rows], labels[rows], len(names), class_names=found.names)
