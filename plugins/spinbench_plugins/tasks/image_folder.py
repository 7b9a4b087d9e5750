import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from spinbench import DataSource, InputError, LazyArray, Split, Task
from spinbench_plugins.tasks.images import (
    SUFFIXES,
    class_names,
    default_size,
    image_files,
    lazy_images,
    read_class_folders,
    unread_files,
)
from spinbench_plugins.tasks.published import CROP_AND_FLIP
from spinbench_plugins.tasks.splitting import TestShare, is_version_1, split_of_images

_TRAIN_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
_log = logging.getLogger("spinbench")


class ImageFolder(Task):
    """Your own images, in a folder for each class, with or without train/ and test/ above them."""

    version = "2"

    path: str
    size: PositiveInt | None = None
    test_share: TestShare = 0.2

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"augment": CROP_AND_FLIP}

    def load(self, split: str, source: DataSource) -> Split:
        train, test = _split_folders(source.find(self.path))
        is_old = is_version_1(source)
        names = [name for name in class_names(train) if image_files(train / name, is_old)]
        notes = [note for folder in (train, test) if folder for note in unread_files(folder)]
        if len(names) < 2:
            problem = f"{train}: needs a folder of images for each of at least two classes."
            raise InputError("\n".join([problem, *notes]))

        found = read_class_folders(test if test and split == "test" else train, names, is_old)
        size = self.size or default_size(image_files(train / names[0], is_old)[0])
        share = None if test else self.test_share
        return replace(split_of_images(split, found, size, share, source), notes=tuple(notes))

    def load_inputs(
        self, path: Path, source: DataSource, shape: tuple[int, ...]
    ) -> tuple[LazyArray, Mapping[str, Sequence[str]]]:
        is_one_image = path.is_file() and path.suffix.lower() in SUFFIXES
        files = [path] if is_one_image else image_files(path)
        for note in unread_files(path):
            _log.warning("%s", note)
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
