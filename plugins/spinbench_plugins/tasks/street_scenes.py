"""What the segmentation tasks share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt

from spinbench import DataInfo, DataSize, InputError, Split, Task
from spinbench_plugins.readers.images import lazy_images, lazy_masks, size_of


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
