"""CIFAR-10 and CIFAR-100, and their Python and binary versions, packed or not."""

import codecs
import io
import pickle
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError
from spinbench_plugins.tasks.published import Decoded, PublishedImages

_PIXELS = 3 * 32 * 32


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


class Cifar100(Cifar10):
    """CIFAR-100, by its fine labels (Krizhevsky, Nair and Hinton)."""

    version = "1"
    folders = (
        *("cifar-100", "cifar-100-python", "cifar-100-binary"),
        *("cifar-100-python.tar.gz", "cifar-100-binary.tar.gz"),
    )
    repository = "uoft-cs/cifar100"
    columns = ("img", "fine_label")
    classes = 100
    label_key = "fine_labels"
    batches = {"train": ["train"], "test": ["test"]}


class _ArraysOnly(pickle.Unpickler):
    """An unpickler of NumPy arrays and nothing else, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": _plain_dtype,
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
        }
        wanted = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if wanted not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {wanted}")
        return allowed[wanted]


def read_cifar(
    folder: Path, classes: int, batches: Sequence[str], label_key: str
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The named batches, or None if the folder holds no version of this set."""
    for suffix, version in ((".bin", "binary"), ("", "python")):
        names = [batch + suffix for batch in batches]
        files = _unpacked(folder, names) or _packed(
            folder / f"cifar-{classes}-{version}.tar.gz", names
        )
        if files:
            parts = [
                _binary(name, raw, 1 if classes == 10 else 2)
                if suffix
                else _python(name, raw, label_key)
                for name, raw in files
            ]
            images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
            return images.reshape(-1, 3, 32, 32), labels
    return None


def _unpacked(folder: Path, names: Sequence[str]) -> list[tuple[str, bytes]]:
    for parent in (folder, *sorted(folder.glob("cifar-*/"))):
        missing = [name for name in names if not (parent / name).is_file()]
        if not missing:
            return [(str(parent / name), (parent / name).read_bytes()) for name in names]
        if len(missing) < len(names):
            raise InputError(f"{parent}: lacks {missing[0]}. Unpack the archive again.")
    return []


def _packed(path: Path, names: Sequence[str]) -> list[tuple[str, bytes]]:
    if not path.is_file():
        return []
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
        return [(f"{path}: {name}", contents[name]) for name in names]
    except (EOFError, KeyError, OSError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{path}: is truncated or damaged. Download it again.") from error


def _binary(name: str, raw: bytes, label_bytes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    if not raw or len(raw) % (label_bytes + _PIXELS):
        raise InputError(f"{name}: is truncated or damaged. Download it again.")
    records = np.frombuffer(raw, np.uint8).reshape(-1, label_bytes + _PIXELS)
    # CIFAR-100 writes the coarse label, then the fine one.
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _python(name: str, raw: bytes, label_key: str) -> tuple[NDArray[Any], NDArray[Any]]:
    try:
        batch = _ArraysOnly(io.BytesIO(raw), encoding="latin1").load()
        batch = {k.decode() if isinstance(k, bytes) else k: value for k, value in batch.items()}
        return np.asarray(batch["data"], np.uint8).reshape(-1, _PIXELS), np.array(batch[label_key])
    except Exception as error:
        raise InputError(f"{name}: is not a CIFAR batch ({error}). Download it again.") from error


def _plain_dtype(name: str, *_: object) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in "iu":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype.newbyteorder("=")
