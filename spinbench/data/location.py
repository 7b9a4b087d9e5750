"""Where a task's files are."""

import os
from pathlib import Path

from spinbench.contracts.task import DataSource, Task
from spinbench.errors import InputError
from spinbench.registry.registry import Choice


def data_root(given: str | Path | None) -> Path | None:
    """The folder named by `--data`, else by SPINBENCH_DATA, else none."""
    chosen = given or os.environ.get("SPINBENCH_DATA")
    if not chosen:
        return None
    root = Path(chosen).expanduser()
    if not root.is_dir():
        origin = "--data" if given else "SPINBENCH_DATA"
        raise InputError(f"{origin}: {root} is not a folder. Name the one that holds the data.")
    return root


def locate(task: Choice[Task], root: Path | None, suite_folder: Path) -> DataSource:
    bases = tuple(base for base in (suite_folder, root, Path()) if base is not None)
    folder = root and _own_folder(root, (task.name, *task.plugin.folders))
    return DataSource(folder, _cache_root() / task.name, bases, task.stored_version)


def _own_folder(root: Path, names: tuple[str, ...]) -> Path | None:
    for name in names:
        if (root / name).is_dir():
            return root / name
    is_archive_here = any((root / name).is_file() for name in names)
    return root if is_archive_here or root.resolve().name in names else None


def _cache_root() -> Path:
    if chosen := os.environ.get("SPINBENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spinbench"
