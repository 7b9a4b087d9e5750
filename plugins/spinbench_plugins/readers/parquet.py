"""Image data sets in Hugging Face's Parquet layout."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spinbench import InputError
from spinbench_plugins.readers.images import Embedded, Labelled


def find_parquet(folder: Path, split: str) -> list[Path]:
    """A split's shards, in the folder or in the one subfolder of a hub repository."""
    for within in ("", "*/"):
        patterns = (f"{split}.parquet", f"{split}-*.parquet", f"{split}/*.parquet")
        files = sorted(file for pattern in patterns for file in folder.glob(within + pattern))
        if files:
            check_complete(files)
            return files
    return []


def read_parquet(files: Sequence[Path], images: Sequence[str], labels: Sequence[str]) -> Labelled:
    """Read shards. `images` and `labels` list the names that each column may have."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found: list[Embedded] = []
    values: list[Any] = []
    for file in files:
        try:
            with pq.ParquetFile(file) as source:
                schema = source.schema_arrow
                columns = [choose_column(schema.names, wanted, file) for wanted in (images, labels)]
                table = source.read(columns)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file}: is truncated or not Parquet. Download it again.") from error
        for row, cell in enumerate(table[columns[0]].to_pylist()):
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            found.append(
                Embedded(f"{file}, row {row}", content if isinstance(content, bytes) else b"")
            )
        if table[columns[1]].null_count:
            raise InputError(f"{file}: some rows have no {columns[1]}. Remove or label them.")
        values += table[columns[1]].to_pylist()
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(columns[1], {}).get("names", ())
    return Labelled(found, np.array(values), tuple(names))


def choose_column(present: Sequence[str], wanted: Sequence[str], source: object) -> str:
    for name in wanted:
        if name in present:
            return name
    raise InputError(
        f"{source}: has the columns {', '.join(present)}, and needs {' or '.join(wanted)}. "
        "Check that these are the right data."
    )


def check_complete(files: Sequence[Path]) -> None:
    """Refuse shards from two folders, or fewer or more of them than their names count."""
    folders = sorted({str(file.parent) for file in files})
    if len(folders) > 1:
        raise InputError(f"Both {folders[0]} and {folders[1]} hold this split. Remove one.")
    counted = re.search(r"-\d+-of-(\d+)", files[0].name)
    if counted and int(counted[1]) != len(files):
        raise InputError(
            f"{folders[0]}: has {len(files)} files for a split of {int(counted[1])} shards "
            f"({files[0].name}). Download the missing ones, or remove the extra ones."
        )
