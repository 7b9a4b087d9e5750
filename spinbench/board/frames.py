"""`spinbench.results` and `spinbench.compare`: a run folder as pandas DataFrames."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from spinbench.board.request import compare_run
from spinbench.errors import InputError
from spinbench.results.rows import read_rows, with_all_columns
from spinbench.store.folder import RunFolder


def results(folder: str | Path, *, only: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The results in a run folder, with a row for each entry and seed.

    `only={"prior": ["gaussian", "spin"]}` stands for `--only`. Bad input raises `InputError`.
    """
    return pd.DataFrame(with_all_columns(read_rows(_run_folder(folder), _selection(only))))


def compare(
    folder: str | Path,
    against: str | None = None,
    *,
    metric: str | Sequence[str] = "nll",
    only: Mapping[str, Any] | None = None,
    published: bool = False,
) -> pd.DataFrame:
    """Compare a run's entries as `spinbench compare` does: a row per benchmark, metric and entry.

    `difference` is the entry's mean less that of the entry labelled `against`, paired by seed.
    `published=True` adds the entries of the board. Bad input raises `InputError`.
    """
    if not isinstance(against, str | None):
        raise InputError(f"against must be one label, such as 'gaussian', not {against!r}.")
    metrics = list(metric) if isinstance(metric, list | tuple) else [metric]
    names = [name for name in metrics if isinstance(name, str)]
    if not names or names != metrics:
        raise InputError(f"metric must be a name such as 'nll', or a list of them, not {metric!r}.")
    if not isinstance(published, bool):
        raise InputError(f"published must be True or False, not {published!r}.")
    comparisons = compare_run(_run_folder(folder), against, names, _selection(only), published)
    frame = pd.DataFrame([row for comparison in comparisons for row in comparison.flat_rows()])
    numbers = ("mean", "difference", "margin", "p", "seeds_needed")
    return frame.astype(dict.fromkeys(numbers, float))


def _run_folder(folder: object) -> RunFolder:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"folder must be the path of a run folder, not {type(folder).__name__}.")
    return RunFolder(Path(folder).expanduser())


def _selection(only: object) -> Mapping[str, Any]:
    if only is None:
        return {}
    if not isinstance(only, Mapping) or not all(isinstance(key, str) for key in only):
        raise InputError(f"only must be a dict such as {{'prior': 'gaussian'}}, not {only!r}.")
    return only
