"""Comparing an entry with a new run of it."""

from collections.abc import Iterator

from spinbench.leaderboard import rules
from spinbench.leaderboard.entry import Entry, Run


def differences(claimed: Entry, again: Entry) -> list[list[str]]:
    """Rows of a table: each headline metric of each seed that was run again."""
    return [
        [f"{before.seed}: {name}", f"{old:.6g}", f"{new:.6g}", f"{new - old:+.3g}"]
        for before, after in _pairs(claimed, again)
        for name in (rules.RANKED_BY, *rules.COLUMNS)
        if (old := before.metrics.get(name)) is not None
        and (new := after.metrics.get(name)) is not None
    ]


def discrepancies(claimed: Entry, again: Entry, tolerance: float) -> Iterator[str]:
    """`tolerance` is relative. It has to allow for other hardware, which draws other numbers."""
    for kind, plugin in claimed.plugins:
        if plugin != getattr(again.plugins, kind):
            yield f"The {kind} has other options, or another version, than the entry says."
    if _used(claimed) != _used(again):
        yield "The entry's command runs other settings than the entry says."
    for before, after in _pairs(claimed, again):
        if before.data and after.data != before.data:
            yield f"Seed {before.seed} read other data."
        if (before.status == "ok") != (after.status == "ok"):
            yield f"Seed {before.seed} was '{before.status}', and is now '{after.status}'."
        for name in (rules.RANKED_BY, "accuracy", "rmse", "miou"):
            old, new = before.metrics.get(name), after.metrics.get(name)
            if old is not None and new is not None and abs(new - old) > tolerance * abs(old):
                yield f"Seed {before.seed}: {name} differs by more than {100 * tolerance:g} %."


def changes_of_environment(claimed: Entry, again: Entry) -> list[str]:
    """What may explain a difference in the scores, as far as both runs recorded it."""
    return sorted(
        {
            f"The entry ran with {key} = {old}, and this run with {new}."
            for before, after in _pairs(claimed, again)
            for key, old in before.environment.items()
            if (new := after.environment.get(key, old)) != old
        }
    )


def _pairs(claimed: Entry, again: Entry) -> list[tuple[Run, Run]]:
    rerun = {run.seed: run for run in again.runs if run.status != "missing"}
    return [
        (run, rerun[run.seed])
        for run in claimed.runs
        if run.seed in rerun and run.status != "missing"
    ]


def _used(entry: Entry) -> list[object]:
    unused = {"fit"} if entry.plugins.pruner else {"fit", "finetune", "prune"}
    fit = entry.settings.fit.model_dump(include={*entry.fit_keys}, exclude_defaults=True)
    settings = entry.settings.model_dump(exclude=unused)
    return [entry.protocol, entry.sparsity, entry.partial, entry.tune, settings, fit]
