from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from spinbench import DataSource, InputError, LazyArray, Split, Task
from spinbench_plugins.readers.folders import class_names, image_files, read_class_folders
from spinbench_plugins.readers.images import SUFFIXES, default_size, lazy_images
from spinbench_plugins.tasks.published import CROP_AND_FLIP
from spinbench_plugins.tasks.splitting import TestShare, rows_of

_TRAIN_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")


class ImageFolder(Task):
    """Your own images, in a folder for each class, with or without train/ and test/ above them."""

    version = "1"

    path: str
    size: PositiveInt | None = None
    test_share: TestShare = 0.2

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"augment": CROP_AND_FLIP}

    def load(self, split: str, source: DataSource) -> Split:
        train, test = _split_folders(source.find(self.path))
        names = [name for name in class_names(train) if image_files(train / name)]
        if len(names) < 2:
            raise InputError(f"{train}: needs a folder of images for each of at least two classes.")

        found = read_class_folders(test if test and split == "test" else train, names)
        size = self.size or default_size(image_files(train / names[0])[0])
        images, labels = lazy_images(found.images, (3, size, size), "crop"), found.labels
        rows = slice(None) if test else rows_of(split, len(labels), self.test_share)
        return Split(images[rows], labels[rows], len(names), class_names=found.names)

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[LazyArray, Mapping[str, Sequence[str]]]:
        is_one_image = path.is_file() and path.suffix.lower() in SUFFIXES
        files = [path] if is_one_image else image_files(path)
        if not files:
            raise InputError(f"{path}: holds no images. Name an image, or a folder of them.")
        names = [path.name] if is_one_image else [f.relative_to(path).as_posix() for f in files]
        channels, height, width = shape
        return lazy_images(files, (channels, height, width), "crop"), {"file": names}


def _split_folders(root: Path) -> tuple[Path, Path | None]:
    """The folder of training classes, and that of test classes if there is one."""
    inner = {name: class_names(root / name) for name in class_names(root)}
    # A class may be called "train" too, but only a split has class folders in it.
    nested = {name.lower(): root / name for name, folders in inner.items() if folders}
    train, test = (
        next((nested[name] for name in names if name in nested), None)
        for names in (_TRAIN_FOLDERS, _TEST_FOLDERS)
    )
    if train:
        return train, test
    layouts = [tuple(folders) for folders in inner.values() if len(folders) > 1]
    only_splits = {name.lower() for name in inner} <= {*_TRAIN_FOLDERS, *_TEST_FOLDERS}
    if inner and (only_splits or len(set(layouts)) < len(layouts)):
        raise InputError(
            f"{root}: {', '.join(inner)} look like splits, not classes. "
            "Lay the images out as train/CLASS/1.png and test/CLASS/1.png."
        )
    return root, None
