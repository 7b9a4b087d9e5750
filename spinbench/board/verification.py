"""Comparing an entry with a new run of it.

Another processor rounds differently, so that training ends as far away as another seed's would.
Scores are therefore judged against the spread of the entry's own seeds.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from scipy.special import stdtrit

from spinbench.board.entry import Entry, Run
from spinbench.reporting.columns import shown_in

_JUDGED = ("nll", "accuracy", "rmse", "miou", "nll_shift", "accuracy_shift")
_LEAST_TOLERANCE = 0.05
_FEWEST_FOR_A_SPREAD = 3
_FALSE_ALARMS = 0.01
"""How often the check of the mean, or that of all the single seeds, may fail an honest metric."""


def changes_of_scores(claimed: Entry, again: Entry) -> list[list[str]]:
    """Rows of a table: each headline metric of each seed that was run again."""
    return [
        [f"{before.seed}: {name}", f"{old:.6g}", f"{new:.6g}", f"{new - old:+.3g}"]
        for before, after in _pairs(claimed, again)
        for name in shown_in("board")
        if (old := before.metrics.get(name)) is not None
        and (new := after.metrics.get(name)) is not None
    ]


def discrepancies(claimed: Entry, again: Entry, tolerance: float | None) -> Iterator[str]:
    """Each way in which the new run contradicts the entry.

    With a `tolerance`, every seed's scores must agree within that share, whatever their spread.
    """
    for kind, plugin in claimed.plugins:
        if plugin != getattr(again.plugins, kind):
            yield f"The {kind} has other options, or another version, than the entry says."
    if _settings_used(claimed) != _settings_used(again):
        yield "The entry's command runs other settings than the entry says."
    if claimed.partial != again.partial:
        yield f"{'The entry' if claimed.partial else 'This run'} had only part of the data."
    for before, after in _pairs(claimed, again):
        if before.data and after.data != before.data:
            yield f"Seed {before.seed} read other data."
        if (before.status == "ok") != (after.status == "ok"):
            yield f"Seed {before.seed} was '{before.status}', and is now '{after.status}'."
    for name in _JUDGED:
        old, new = _by_seed(claimed, name), _by_seed(again, name)
        new = {seed: value for seed, value in new.items() if seed in old}
        if tolerance is None and len(old) >= _FEWEST_FOR_A_SPREAD:
            yield from beyond_spread(name, old, new)
            continue
        share = _LEAST_TOLERANCE if tolerance is None else tolerance
        for seed, value in new.items():
            if abs(value - old[seed]) > share * abs(old[seed]):
                yield f"Seed {seed}: {name} differs by more than {100 * share:g} %."


def beyond_spread(name: str, old: Mapping[int, float], new: Mapping[int, float]) -> Iterator[str]:
    """Checks one metric, given by seed: first its mean over the seeds in `new`, then each seed."""
    if not new:
        return
    before, after = statistics.fmean(old[seed] for seed in new), statistics.fmean(new.values())
    allowed = _allowance(before, list(old.values()), len(new), _FALSE_ALARMS)
    if abs(after - before) > allowed:
        yield (
            f"The mean {name} differs by {after - before:+.3g}. "
            f"The spread of the entry's seeds allows {allowed:.3g}."
        )
    for seed, value in new.items():
        # Without the seed itself, as a false score would widen the spread that excuses it.
        others = [score for other, score in old.items() if other != seed]
        allowed = _allowance(old[seed], others, 1, _FALSE_ALARMS / len(new))
        if abs(value - old[seed]) > allowed:
            yield (
                f"Seed {seed}: {name} differs by {value - old[seed]:+.3g}. "
                f"The spread of the entry's other seeds allows {allowed:.3g}."
            )


def agreement(claimed: Entry, again: Entry) -> str:
    """The verdict on a run without discrepancies. It says so if the scores are only near."""
    is_exact = all(
        before.metrics.get(name) == after.metrics.get(name)
        for before, after in _pairs(claimed, again)
        for name in _JUDGED
    )
    how = "" if is_exact else ", though not exactly: no difference is large enough to refute it"
    return f"'{claimed.label}' is reproduced{how}."


def changes_of_environment(claimed: Entry, again: Entry) -> list[str]:
    """What may explain a difference in the scores, as far as both runs recorded it."""
    corrections = [f"The entry is outdated. {change}" for change in claimed.outdated_by]
    return corrections + sorted(
        {
            f"The entry ran with {key} = {old}, and this run with {new}."
            for before, after in _pairs(claimed, again)
            for key, old in before.environment.items()
            if (new := after.environment.get(key, old)) != old
        }
    )


def _allowance(score: float, sample: Sequence[float], seeds: int, level: float) -> float:
    """How far apart two means of `seeds` seeds may lie, if seeds vary as `sample` does."""
    quantile = float(stdtrit(len(sample) - 1, 1 - level / 2))
    by_spread = quantile * statistics.stdev(sample) * math.sqrt(2 / seeds)
    return max(by_spread, _LEAST_TOLERANCE * abs(score))


def _by_seed(entry: Entry, metric: str) -> dict[int, float]:
    return {run.seed: run.metrics[metric] for run in entry.finished if metric in run.metrics}


def _pairs(claimed: Entry, again: Entry) -> list[tuple[Run, Run]]:
    rerun = {run.seed: run for run in again.runs if run.status != "missing"}
    return [
        (run, rerun[run.seed])
        for run in claimed.runs
        if run.seed in rerun and run.status != "missing"
    ]


def _settings_used(entry: Entry) -> list[object]:
    unused = {"fit"} if entry.plugins.pruner else {"fit", "finetune", "prune"}
    fit = entry.settings.fit.model_dump(include={*entry.fit_keys}, exclude_defaults=True)
    settings = entry.settings.model_dump(exclude=unused)
    return [entry.protocol, entry.sparsity, entry.tune, settings, fit]
