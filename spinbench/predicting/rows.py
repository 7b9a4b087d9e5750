"""Choosing the row of a run to predict with, and predicting with it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spinbench.data.batches import DeviceSplit
from spinbench.errors import InputError
from spinbench.execution.device import computing_on
from spinbench.execution.failures import refusing_exit
from spinbench.execution.loading import SavedRow, preferring_maximum_sparsity
from spinbench.predicting.columns import Columns, classification_columns, regression_columns
from spinbench.predicting.new_inputs import read_new_inputs
from spinbench.result_tables.rows import resolve_row, selected_rows
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.training.prediction import Predictor

_log = logging.getLogger("spinbench")


def choose_row(run: RunFolder, only: Mapping[str, Any]) -> ListedRow:
    """The one entry that `only` leaves, at the lowest of its seeds that finished."""
    rows = preferring_maximum_sparsity(selected_rows(run, only))
    if not rows:
        raise InputError(f"{run.path}: has no rows. Repeat its `spinbench run`.")
    if len({row.suite for row in rows}) > 1 and len({(r.benchmark, r.label) for r in rows}) == 1:
        raise InputError(f"{run.path}: several suites have this entry. Give each its own folder.")
    for key in ("benchmark", "label"):
        values = list(dict.fromkeys(getattr(row, key) for row in rows))
        if len(values) > 1:
            raise InputError(
                f"{run.path}: has {len(values)} {key}s to predict with: {'; '.join(values)}. "
                f"Choose one, as in --only '{key}={values[0]}'."
            )
    return min(rows, key=lambda row: (not resolve_row(run, row).ok, row.seed))


def predictions(saved: SavedRow, path: Path | None, data_root: Path | None) -> Columns:
    """For the file or folder at `path`, or else for the test set, by the draws that were scored."""
    if saved.info.kind == "segmentation":
        raise InputError(
            f"{saved.listed.task}: has a class for each pixel, which fits no table. Use "
            "`spinbench analyze segmentation`, or spinbench.load in Python."
        )
    with computing_on(saved.device), refusing_exit():
        if path is None:
            split = saved.context.data.split("test")
            identity: Columns = {"row": list(range(len(split.inputs)))}
            identity |= _beside(identity, {k: v.tolist() for k, v in split.identity.items()})
        else:
            split, identity = read_new_inputs(saved, path, data_root)
        (draws,) = _scoring_predictor(saved).over([DeviceSplit(split, saved.device)])
        if saved.info.kind == "regression":
            columns = regression_columns(draws.blocks(), path is None)
        else:
            average = saved.listed.settings.evaluate.average
            columns = classification_columns(
                draws.blocks(), path is None, saved.class_names, average
            )
    row = saved.row
    flagged = f" It is flagged {', '.join(row.flags)}." if row.flags else ""
    _log.warning("Predicted with '%s', seed %d.%s", row.label, row.seed, flagged)
    return _beside(columns, identity) | columns


def _beside(ours: Columns, theirs: Columns) -> Columns:
    """A user's columns, each renamed if one of ours has its name."""

    def free(name: str) -> str:
        renamed = name
        while renamed in ours or (renamed != name and renamed in theirs):
            renamed = f"input_{renamed}"
        return renamed

    return {free(name): values for name, values in theirs.items()}


def _scoring_predictor(saved: SavedRow) -> Predictor:
    fitted = saved.fitted()
    try:
        return fitted.predictor()
    except InputError as error:
        raise InputError(
            "Each draw measures its BatchNorm statistics on training rows, so predict needs the "
            f"run's training data, unchanged. {error}"
        ) from error
