"""Image data sets on the Hugging Face hub."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from spinbench import InputError
from spinbench_plugins.readers.images import decode_images


def read_hub(
    repository: str,
    split: str,
    columns: tuple[str, str],
    shape: tuple[int, int, int],
    cache: Path,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """One split's images and labels. After the first time they come from `cache`, offline."""
    file = cache / f"{repository.replace('/', '--')}--{split}.v1.safetensors"
    try:
        arrays = load_file(file)
    except (FileNotFoundError, SafetensorError):
        arrays = _download(repository, split, columns, shape, cache.name)
        cache.mkdir(parents=True, exist_ok=True)
        scratch = file.with_suffix(f".{uuid.uuid4().hex}.part")
        scratch.write_bytes(save(arrays))
        scratch.replace(file)
    return arrays["images"], arrays["labels"]


def _download(
    repository: str, split: str, columns: tuple[str, str], shape: tuple[int, int, int], task: str
) -> dict[str, NDArray[Any]]:
    import datasets
    import huggingface_hub

    image_column, label_column = columns
    try:
        # One plain request first: `datasets` retries a dead connection at length, and loudly.
        huggingface_hub.dataset_info(repository, timeout=15)
        # Asked for a split by name, `datasets` would download all the others too.
        files = datasets.load_dataset_builder(repository).config.data_files[split]
        rows = datasets.load_dataset("parquet", data_files={"rows": list(files)}, split="rows")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise InputError(
            f"{task}: cannot get {repository} from the Hugging Face hub ({reason}). Check the "
            f"connection, or put its files in DIR/{task}/ and pass --data DIR."
        ) from error
    rows = rows.cast_column(image_column, datasets.Image(decode=False))
    encoded = (
        (f"{repository}, {split} row {number}", image["bytes"])
        for number, image in enumerate(rows[image_column])
    )
    return {"images": decode_images(encoded, shape), "labels": np.array(list(rows[label_column]))}
