"""MNIST and Fashion-MNIST, and their IDX files, gzipped or not."""

import gzip
import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spinbench import DataSize, DataSource, InputError, Split
from spinbench_plugins.tasks.published import CROP_AND_FLIP, Decoded, PublishedImages
from spinbench_plugins.tasks.splitting import SeedShares

_UNSIGNED_BYTES = b"\x00\x00\x08"


class Mnist(SeedShares, PublishedImages):
    """MNIST: 70,000 handwritten digits of 28 x 28 pixels (LeCun, Cortes and Burges)."""

    version = "1"
    folders: ClassVar[tuple[str, ...]] = ("MNIST",)
    # The IDX files and the hub agree on the order, and published results depend on it.
    row_order_varies = False
    repository = "ylecun/mnist"
    shape = (1, 28, 28)
    rows = {"train": 60_000, "test": 10_000}
    default_ood = "fashion-mnist"

    pool: Literal[1, 2, 4, 7, 14] = Field(default=1, exclude_if=lambda pool: pool == 1)
    """Each square of this many pixels a side is averaged into one."""

    def expected_size(self) -> DataSize | None:
        return None if self.disjoint_seeds or self.pool > 1 else super().expected_size()

    def load_published(self, split: str, source: DataSource) -> Split:
        found, side = PublishedImages.load(self, split, source), self.shape[1] // self.pool
        if self.pool == 1:
            return found
        squares = np.asarray(found.inputs).reshape(-1, 1, side, self.pool, side, self.pool)
        return replace(found, inputs=squares.mean((3, 5), np.float32).round().astype(np.uint8))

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


class FashionMnist(Mnist):
    """Fashion-MNIST: 70,000 garments of 28 x 28 pixels (Xiao, Rasul and Vollgraf)."""

    version = "1"
    folders = ("FashionMNIST", "fashion_mnist")
    repository = "zalando-datasets/fashion_mnist"
    default_ood = "mnist"


def idx_names(split: str) -> tuple[str, str]:
    prefix = "train" if split == "train" else "t10k"
    return f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"


def find_idx(folder: Path, name: str) -> Path | None:
    """Find a file as it was published, as unpacking tools rename it, or as torchvision has it."""
    spellings = (name, name.replace("-idx", ".idx"))
    candidates = (
        parent / f"{spelling}{suffix}"
        for parent in (folder, folder / "raw", folder / name)
        for spelling in spellings
        for suffix in ("", ".gz")
    )
    return next((path for path in candidates if path.is_file()), None)


def read_idx(path: Path, dimensions: int) -> NDArray[Any]:
    raw = path.read_bytes()
    try:
        # The name does not tell: browsers unpack these files and leave the .gz in it.
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path}: is truncated or damaged. Download it again.") from error
    start = 4 + 4 * dimensions
    if len(raw) < start or raw[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
        raise InputError(f"{path}: is not the IDX file that its name says. Download it again.")
    shape = np.frombuffer(raw, ">u4", dimensions, offset=4).tolist()
    if len(raw) - start != math.prod(shape):
        raise InputError(
            f"{path}: is truncated or damaged: it has {len(raw) - start} bytes of data, and its "
            f"header promises {math.prod(shape)}. Download it again."
        )
    return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)
