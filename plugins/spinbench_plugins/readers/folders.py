"""Images sorted into a folder for each class."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from spinbench import InputError
from spinbench_plugins.readers.images import OTHER_JPEG_SUFFIXES, SUFFIXES, Labelled


def image_files(folder: Path, as_version_1: bool = False) -> list[Path]:
    """The images at any depth, sorted. Version 1 of `image-folder` found fewer."""
    suffixes = SUFFIXES - OTHER_JPEG_SUFFIXES if as_version_1 else SUFFIXES
    found = (path for path in _files(folder, not as_version_1) if path.suffix.lower() in suffixes)
    return sorted(found, key=lambda path: path.parts)


def unread_files(folder: Path) -> list[str]:
    """A sentence that counts the files of other formats, if there are any."""
    others = sorted(path for path in _files(folder) if path.suffix.lower() not in SUFFIXES)
    counts = Counter(path.suffix.lower() or "without a suffix" for path in others)
    listed = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(6))
    return [
        f"{folder}: files that are not read: {listed}, such as {first.relative_to(folder)}. "
        "If they are images, save them as PNG or JPEG."
        for first in others[:1]
    ]


def _files(folder: Path, follows_links: bool = True) -> Iterator[Path]:
    """Without what file managers and notebooks leave behind. No folder is entered twice."""
    seen = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=follows_links):
        entered = []
        for name in sorted(folders, key=lambda name: (Path(parent, name).is_symlink(), name)):
            real = os.path.realpath(Path(parent, name))
            leads_back = folder.resolve().is_relative_to(real)
            is_repeat = follows_links and (real in seen or leads_back)
            if not (_is_litter(name) or is_repeat):
                entered.append(name)
                seen.add(real)
        folders[:] = entered
        yield from (Path(parent, name) for name in files if not _is_litter(name))


def class_names(folder: Path) -> list[str]:
    folders = folder.iterdir() if folder.is_dir() else ()
    return sorted(path.name for path in folders if path.is_dir() and not _is_litter(path.name))


def read_class_folders(folder: Path, names: Sequence[str], as_version_1: bool = False) -> Labelled:
    """The images of each class folder. A label is the position of its class in `names`."""
    files: list[Path] = []
    labels: list[int] = []
    for name in class_names(folder):
        found = image_files(folder / name, as_version_1)
        if found and name not in names:
            raise InputError(f"{folder / name}: is not a class of the training data. Rename it.")
        files += found
        labels += [names.index(name) for _ in found]
    if not files:
        raise InputError(f"{folder}: has no images in class folders. Lay them out as CLASS/1.png.")
    return Labelled(files, np.array(labels), tuple(names))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
