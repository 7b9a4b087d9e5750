"""What a command writes into `run.json`, and which earlier rows it displaces."""

import logging
from collections.abc import Mapping, Sequence

from spinbench.bayes.traits import is_data_dependent
from spinbench.contracts.options import show
from spinbench.contracts.settings import TABLES, TrainingSettings
from spinbench.errors import enumerated
from spinbench.runner.plan import NUMERICS, Planner, Stage, with_ancestors
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow, Listing
from spinbench.store.records import SplitRecord
from spinbench.suite.experiment import Experiment

_MOST_NAMED = 8
_log = logging.getLogger("spinbench")


def list_row(
    experiment: Experiment, planner: Planner, known: Mapping[str, SplitRecord], limit: int | None
) -> ListedRow:
    """`known` is the folder's record of its splits."""
    evaluation = planner.evaluation(experiment)
    prior, declared = experiment.prior, experiment.declared
    read = {role: known[ref.id] for role, ref in evaluation.splits.items() if ref.id in known}
    row = {
        **experiment.identity(),
        "partial": any(split.partial for split in read.values()),
        "shortened": _is_shortened(experiment, evaluation),
        "data_dependent": is_data_dependent(prior.plugin) if prior else None,
        "limit": limit,
        "numerics": NUMERICS,
        "settings": experiment.describe(),
        "fit": evaluation.parents["fit"].name,
        "evaluate": evaluation.name,
        "data": dict.fromkeys(evaluation.splits) | {r: s.fingerprint for r, s in read.items()},
        "declared": {
            "task": declared.task.describe(),
            "seeds": declared.seeds,
            "fit_keys": sorted(experiment.fit_keys),
            "fit_epochs": declared.recipe.fit.epochs,
            "dense_epochs": declared.recipe.dense.epochs,
            "fit_passes": declared.recipe.fit.passes,
            "dense_passes": declared.recipe.dense.passes,
        },
    }
    split_by_seed = experiment.task != declared.task
    if experiment.task.plugin.overlapping_splits and split_by_seed and {"train", "test"} <= {*read}:
        # The seeds' test sets overlap just as much when a train_share leaves rows unused.
        whole_train = read["train"].rows / experiment.settings.train_share
        row["test_ratio"] = read["test"].rows / (whole_train + read["validation"].rows)
    if experiment.grid_point:
        row |= {"grid_point": experiment.grid_point, "series": experiment.series}
    if experiment.candidates:
        row["tune"] = experiment.tune
        row["candidates"] = {
            planner.fit(each).name: {"tuned": each.tuned, "settings": each.describe()}
            for each in experiment.candidates
        }
    return ListedRow.model_validate(row)


def merge_rows(
    folder: RunFolder, earlier: Listing, suite: Sequence[ListedRow], selected: set[str]
) -> Listing:
    """Other suites' rows, and this suite's as it stands now, as far as they were ever run.

    So runs with different `--only` flags add up, and rows under old settings never mix in.
    """
    name, is_trial = suite[0].suite, any(row.is_trial for row in suite)
    own = [row for row in (*earlier.rows, *earlier.set_aside) if row.suite == name]
    started = selected | {row.evaluate for row in own}
    current = [r for r in suite if r.evaluate in started or folder.stage(r.evaluate).record()]
    kept = {row.evaluate for row in current}
    displaced = [row for row in earlier.rows if row.suite == name and row.evaluate not in kept]
    if finished := [row for row in displaced if folder.stage(row.evaluate).record()]:
        _log.warning(_displacement_notice(finished, suite, is_trial))
    set_aside = [row for row in earlier.set_aside if row.suite != name]
    if is_trial:
        set_aside += [row for row in own if row.evaluate not in kept and not row.is_trial]
    return Listing([row for row in earlier.rows if row.suite != name] + current, set_aside)


def _is_shortened(experiment: Experiment, evaluation: Stage) -> bool:
    """Whether the command line cut any training that the row's result rests on."""
    cut = {
        table
        for each in experiment.candidates or [experiment]
        for table in ("dense", "finetune", "fit")
        if each.as_written
        and _passes(getattr(each.settings, table)) < _passes(getattr(each.as_written, table))
    }
    return bool(cut) and any(s.epochs and s.table in cut for s in with_ancestors([evaluation]))


def _passes(settings: TrainingSettings) -> int:
    return settings.epochs * settings.passes


def _displacement_notice(
    finished: Sequence[ListedRow], suite: Sequence[ListedRow], is_trial: bool
) -> str:
    labels = enumerated(list(dict.fromkeys(row.label for row in finished)), _MOST_NAMED)
    seeds = enumerated(sorted({row.seed for row in finished}), _MOST_NAMED)
    cause = "This trial takes the place of" if is_trial else "The suite no longer matches"
    notice = (
        f"{cause} finished rows of '{finished[0].suite}', which leave the results: {labels} "
        f"(seeds: {seeds}; rows: {len(finished)}). Their stages are kept, so the earlier command "
        "brings them back without training."
    )
    if changed := _changed_settings(finished[0], suite):
        notice += f" It had {enumerated(changed, _MOST_NAMED)}."
    if is_trial:
        notice += " To keep both, give a trial its own --out."
    return notice


def _changed_settings(old: ListedRow, suite: Sequence[ListedRow]) -> list[str]:
    """The values in which a row differs from the one that takes its place."""
    new = next((r for r in suite if (r.benchmark, r.label) == (old.benchmark, old.label)), None)
    if new is None:
        return []
    changed = [
        f"{table}.{key} = {show(value)}"
        for table in TABLES
        for key, value in getattr(old.settings, table)
        if value != getattr(getattr(new.settings, table), key)
    ]
    if old.settings.shifts != new.settings.shifts:
        changed.append(f"shifts = {show(old.settings.shifts)}")
    if old.limit != new.limit:
        changed.append(f"--limit {old.limit}" if old.limit else "no --limit")
    return changed
