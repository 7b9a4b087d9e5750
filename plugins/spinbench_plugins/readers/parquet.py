"""Image data sets in Hugging Face's Parquet layout."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinbench import InputError
from spinbench_plugins.readers.images import decode_images


def find_parquet(folder: Path, split: str) -> list[Path]:
    """A split's shards, in the folder or in the one subfolder of a hub repository."""
    for within in ("", "*/"):
        patterns = (f"{split}.parquet", f"{split}-*.parquet", f"{split}/*.parquet")
        files = sorted(file for pattern in patterns for file in folder.glob(within + pattern))
        if files:
            _check_complete(files)
            return files
    return []


def read_parquet(
    files: Sequence[Path], image_column: str, label_column: str, shape: tuple[int, int, int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels: list[int] = []

    def encoded(file: Path) -> Iterator[tuple[str, bytes]]:
        try:
            with pq.ParquetFile(file) as table:
                names = table.schema_arrow.names
                if not {image_column, label_column} <= {*names}:
                    raise InputError(
                        f"{file}: has the columns {', '.join(names)}, and needs {image_column} "
                        f"and {label_column}. Check that these are the right files."
                    )
                first = len(labels)
                for batch in table.iter_batches(1024, columns=[image_column, label_column]):
                    for row in batch.to_pylist():
                        image, name = row[image_column], f"{file}, row {len(labels) - first}"
                        if row[label_column] is None:
                            raise InputError(f"{name}: has no label. Download it again.")
                        labels.append(row[label_column])
                        yield name, (image["bytes"] if isinstance(image, dict) else image) or b""
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file}: is truncated or not Parquet. Download it again.") from error

    images = decode_images((item for file in files for item in encoded(file)), shape)
    return images, np.array(labels)


def _check_complete(files: Sequence[Path]) -> None:
    folders = sorted({str(file.parent) for file in files})
    if len(folders) > 1:
        raise InputError(f"Both {folders[0]} and {folders[1]} hold this split. Remove one.")
    counted = re.search(r"-\d+-of-(\d+)", files[0].name)
    if counted and int(counted[1]) != len(files):
        raise InputError(
            f"{folders[0]}: has {len(files)} files for a split of {int(counted[1])} shards "
            f"({files[0].name}). Download the missing ones, or remove the extra ones."
        )
