"""Images sorted into a folder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spinbench import InputError
from spinbench_plugins.readers.images import SUFFIXES, Labelled


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, sorted, without what file managers and notebooks leave behind."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    kept = (path for path in found if not any(map(_is_litter, path.relative_to(folder).parts)))
    return sorted(kept, key=lambda path: path.parts)


def class_names(folder: Path) -> list[str]:
    folders = folder.iterdir() if folder.is_dir() else ()
    return sorted(path.name for path in folders if path.is_dir() and not _is_litter(path.name))


def read_class_folders(folder: Path, names: Sequence[str]) -> Labelled:
    """The images of each class folder. A label is the position of its class in `names`."""
    files: list[Path] = []
    labels: list[int] = []
    for name in class_names(folder):
        found = image_files(folder / name)
        if found and name not in names:
            raise InputError(f"{folder / name}: is not a class of the training data. Rename it.")
        files += found
        labels += [names.index(name) for _ in found]
    if not files:
        raise InputError(f"{folder}: has no images in class folders. Lay them out as CLASS/1.png.")
    return Labelled(files, np.array(labels), tuple(names))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
