"""The IDX files of MNIST and its relatives, gzipped or not."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError

_UNSIGNED_BYTES = b"\x00\x00\x08"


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
