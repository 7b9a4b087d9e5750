"""The segmentation tasks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt

from spinbench import VOID, DataInfo, DataSize, DataSource, InputError, Split, Task
from spinbench_plugins.tasks.images import image_files, lazy_images, lazy_masks, size_of

_EVALUATED_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_CITYSCAPES_LABELS = {
    "labelIds": dict.fromkeys(range(256), VOID) | {id_: i for i, id_ in enumerate(_EVALUATED_IDS)},
    "labelTrainIds": {label: label for label in (*range(len(_EVALUATED_IDS)), VOID)},
}
_HOW_TO_GET_CITYSCAPES = (
    "Register at www.cityscapes-dataset.com, unpack leftImg8bit_trainvaltest.zip and "
    "gtFine_trainvaltest.zip into DIR/cityscapes/, and pass --data DIR."
)
_CAMVID_CLASSES = 11
_CAMVID_LABELS = {label: label for label in range(_CAMVID_CLASSES)} | {
    _CAMVID_CLASSES: VOID,
    VOID: VOID,
}
_CAMVID_LAYOUT = (
    "Put the SegNet layout (train, trainannot, val ...) in DIR/camvid/ and pass --data DIR."
)


class StreetScenes(Task):
    """A segmentation set of images and masks, resized to `size` = [height, width] if given."""

    version = "1"
    classes: ClassVar[int]
    rows: ClassVar[Mapping[str, int]]
    published_size: ClassVar[tuple[int, int]]

    size: tuple[PositiveInt, PositiveInt] | None = None

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        length = {"epochs": 50, "batch_size": 4}
        adam = {**length, "optimizer": "adam", "lr": 1e-4, "final_lr": 1e-4, "weight_decay": 0.0}
        return {
            "augment": {"flip": True, "jitter": 0.2},
            "dense": adam,
            "finetune": {"lr": 1e-4},
            "fit": adam if protocol == "paper" else length,
        }

    def expected_size(self) -> DataSize:
        info = DataInfo("segmentation", (3, *(self.size or self.published_size)), self.classes)
        return DataSize(info, self.rows["train"], self.rows["test"])

    def paired(
        self, split: str, images: Sequence[Path], masks: Sequence[Path], labels: dict[int, int]
    ) -> Split:
        """A split of images and masks. `labels` maps each mask value to a class, or to void."""
        for image, mask in zip(images, masks, strict=True):
            if not mask.is_file():
                raise InputError(f"{mask}: is missing, and {image.name} needs it. Unpack it again.")
        size = self.size or size_of(images[0])
        return Split(
            lazy_images(images, (3, *size), "stretch" if self.size else "refuse"),
            lazy_masks(masks, size, labels, stretch=self.size is not None),
            self.classes,
            partial=len(images) < self.rows[split],
        )


class Cityscapes(StreetScenes):
    """Cityscapes' finely labelled street scenes, in 19 classes (Cordts et al.).

    The official validation set is the test set, as the official test set has no labels.
    """

    version = "1"
    folders = ("Cityscapes", "leftImg8bit_trainvaltest")
    classes = len(_EVALUATED_IDS)
    rows = {"train": 2975, "test": 500}
    published_size = (1024, 2048)

    def load(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            raise InputError(f"cityscapes: cannot be downloaded. {_HOW_TO_GET_CITYSCAPES}")
        part = "train" if split == "train" else "val"
        pictures, truths = (_tree(source.folder, name) / part for name in ("leftImg8bit", "gtFine"))
        images = [file for file in image_files(pictures) if file.stem.endswith("_leftImg8bit")]
        if not images:
            raise InputError(f"{pictures}: has no *_leftImg8bit.png. {_HOW_TO_GET_CITYSCAPES}")
        stems = [str(image.relative_to(pictures)).rpartition("_")[0] for image in images]
        present = (
            kind
            for kind in _CITYSCAPES_LABELS
            if (truths / f"{stems[0]}_gtFine_{kind}.png").is_file()
        )
        kind = next(present, "labelIds")
        masks = [truths / f"{stem}_gtFine_{kind}.png" for stem in stems]
        return self.paired(split, images, masks, _CITYSCAPES_LABELS[kind])


def _tree(folder: Path, name: str) -> Path:
    """The folder `name`, which a file manager may have unpacked into a folder of its own."""
    places = (folder / f"{name}_trainvaltest" / name, folder.parent / f"{name}_trainvaltest" / name)
    return next((place for place in (folder / name, *places) if place.is_dir()), folder / name)


class Camvid(StreetScenes):
    """CamVid's street scenes, in SegNet's 11 classes (Brostow, Fauqueur and Cipolla).

    `train` and `val` together are the training data, of which the core holds out its own tenth.
    """

    version = "1"
    folders = ("CamVid",)
    classes = _CAMVID_CLASSES
    rows = {"train": 367 + 101, "test": 233}
    published_size = (360, 480)

    def load(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            raise InputError(f"camvid: cannot be downloaded. {_CAMVID_LAYOUT}")
        parts = ("train", "val") if split == "train" else ("test",)
        images = [file for part in parts for file in image_files(source.folder / part)]
        if not images:
            raise InputError(f"{source.folder / parts[0]}: has no images. {_CAMVID_LAYOUT}")
        masks = [file.parent.with_name(f"{file.parent.name}annot") / file.name for file in images]
        return self.paired(split, images, masks, _CAMVID_LABELS)
