from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from spinbench_plugins.readers.cifar import read_cifar
from spinbench_plugins.tasks.published import Decoded, PublishedImages


class Cifar10(PublishedImages):
    """CIFAR-10: 60,000 photographs of 32 x 32 pixels (Krizhevsky, Nair and Hinton)."""

    version = "1"
    folders: ClassVar[tuple[str, ...]] = (
        *("cifar-10", "cifar-10-batches-py", "cifar-10-batches-bin"),
        *("cifar-10-python.tar.gz", "cifar-10-binary.tar.gz"),
    )
    repository = "uoft-cs/cifar10"
    columns = ("img", "label")
    rows = {"train": 50_000, "test": 10_000}
    default_ood = "tiny-imagenet"
    label_key: ClassVar[str] = "labels"
    batches: ClassVar[Mapping[str, list[str]]] = {
        "train": [f"data_batch_{number}" for number in range(1, 6)],
        "test": ["test_batch"],
    }

    def original_name(self, split: str) -> str:
        return "CIFAR's Python or binary version"

    def read_original(self, folder: Path, split: str) -> Decoded | None:
        return read_cifar(folder, self.classes, self.batches[split], self.label_key)
