from pathlib import Path

import numpy as np

from spinbench import InputError, read_text
from spinbench_plugins.tasks.images import class_names, image_files, lazy_images, read_class_folders
from spinbench_plugins.tasks.published import Decoded, PublishedImages

_VIT = {"patch": 8, "layers": 12}


class TinyImagenet(PublishedImages):
    """Tiny ImageNet: 200 classes at 64 x 64 pixels (Stanford CS231n, from ImageNet).

    The official validation set is the test set, as the official test set has no labels.
    """

    version = "1"
    folders = ("tiny-imagenet-200",)
    model_options = {"vit": _VIT, "cnn-vit": _VIT}
    repository = "zh-plus/tiny-imagenet"
    test_split = "valid"
    shape = (3, 64, 64)
    classes = 200
    rows = {"train": 100_000, "test": 10_000}
    default_ood = "cifar100"

    def original_name(self, split: str) -> str:
        return "the folders of tiny-imagenet-200.zip"

    def read_original(self, folder: Path, split: str) -> Decoded | None:
        if (folder / "tiny-imagenet-200").is_dir():
            folder /= "tiny-imagenet-200"
        part = folder / ("train" if split == "train" else "val")
        if not class_names(part):
            return None
        names = _sorted_classes(folder)
        if image_files(part / "images"):
            files, labels = _annotated(part, names)
        else:
            found = read_class_folders(part, names)
            files, labels = [Path(str(file)) for file in found.images], found.labels.tolist()
        if split == "test":
            # Earlier run folders recorded this order, with or without class folders.
            order = sorted(range(len(files)), key=lambda row: files[row].name)
            files, labels = [files[row] for row in order], [labels[row] for row in order]
        return lazy_images(files, self.shape), np.array(labels)


def _sorted_classes(folder: Path) -> list[str]:
    """The class ids, sorted as on the hub and by torchvision. `wnids.txt` has another order."""
    listing = folder / "wnids.txt"
    if listing.is_file():
        return sorted(read_text(listing).split())
    return class_names(folder / "train") or class_names(folder / "val")


def _annotated(part: Path, names: list[str]) -> tuple[list[Path], list[int]]:
    listing = part / "val_annotations.txt"
    if not listing.is_file():
        raise InputError(f"{listing}: is missing. Unpack tiny-imagenet-200.zip again.")
    lines = [line.split() for line in read_text(listing).splitlines()]
    classes = {line[0]: line[1] for line in lines if len(line) > 1}
    files = image_files(part / "images")
    for file in files:
        if classes.get(file.name) not in names:
            raise InputError(f"{listing}: gives no known class for {file.name}. Unpack it again.")
    return files, [names.index(classes[file.name]) for file in files]
