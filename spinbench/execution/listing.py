"""What a run folder's `run.json` says about each row."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.execution.plan import Planner
from spinbench.settings import FitSettings
from spinbench.store.folder import RunFolder
from spinbench.suite.experiment import Experiment

_log = logging.getLogger("spinbench")


def list_row(
    experiment: Experiment, planner: Planner, known: Mapping[str, Any], limit: int | None
) -> dict[str, Any]:
    """`known` is the folder's record of its splits."""
    evaluation, prior, declared = (
        planner.evaluation(experiment),
        experiment.prior,
        experiment.declared,
    )
    splits = {role: known.get(ref.id, {}) for role, ref in evaluation.splits.items()}
    reads = experiment.method.plugin.reads
    resplit = experiment.task != declared.task
    row = {
        **experiment.identity(),
        "partial": any(split.get("partial") for split in splits.values()),
        "data_dependent": bool(prior.plugin.needs) if prior else None,
        "limit": limit,
        "settings": experiment.describe(),
        "fit": evaluation.parents["fit"].name,
        "evaluate": evaluation.name,
        "data": {role: split.get("fingerprint") for role, split in splits.items()},
        "declared": {
            "task": declared.task.describe(),
            "seeds": declared.seeds,
            "fit_keys": sorted(FitSettings.model_fields if reads is None else reads),
            "fit_epochs": declared.recipe.fit.epochs,
            "dense_epochs": declared.recipe.dense.epochs,
        },
    }
    if experiment.task.plugin.overlapping_splits and resplit and splits["train"]:
        rows = {role: split["rows"] for role, split in splits.items()}
        row["test_ratio"] = rows["test"] / (rows["train"] + rows["validation"])
    if experiment.candidates:
        row["tune"] = experiment.tune
        row["candidates"] = {
            planner.fit(each).name: {"tuned": each.tuned, "settings": each.describe()}
            for each in experiment.candidates
        }
    return row


def merge_rows(
    folder: RunFolder, earlier: Sequence[Any], suite: Sequence[Any], selected: set[str]
) -> list[Any]:
    """Other suites' rows, and this suite's as it stands now, as far as they were ever run.

    So runs with different `--only` flags add up, and rows under old settings never mix in.
    """
    name = suite[0]["suite"]
    own = {row["evaluate"] for row in earlier if row["suite"] == name}
    started = own | selected
    current = [
        row for row in suite if row["evaluate"] in started or folder.stage(row["evaluate"]).record()
    ]
    gone = own - {row["evaluate"] for row in current}
    if dropped := [stage for stage in gone if folder.stage(stage).record()]:
        _log.warning(
            "Earlier rows that no longer match the suite leave the results: %d. "
            "Their stages are kept, so the earlier command brings them back.",
            len(dropped),
        )
    return [row for row in earlier if row["suite"] != name] + current
