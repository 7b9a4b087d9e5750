"""Refusing a suite that is too large, by counting and before anything is expanded."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.options import Place
from spinbench.settings import PruneSettings
from spinbench.suite.grids import BenchmarkGrid, leaves
from spinbench.suite.levels import Level, last_value, merged_table
from spinbench.suite.limits import MOST_BENCHMARKS, MOST_STAGES


def count_stages(levels: Sequence[Level]) -> int:
    """An estimate for one benchmark.

    For each seed: a dense network, its pruning steps, and a fit and a scoring for every entry.
    """
    priors, methods, baselines, seeds = (
        last_value(levels, key)[0] for key in ("priors", "methods", "baselines", "seeds")
    )
    shared_methods = sum(map(_points, methods))
    fits = sum(map(_points, baselines))
    for prior in priors:
        own = prior.get("method") if isinstance(prior, Mapping) else None
        fits += _points(prior) * (shared_methods if own is None else _points(own))
    steps = merged_table(levels, "prune").get("steps", PruneSettings().steps)
    return len(seeds) * (2 * fits + len(steps) + 1)


def refuse_too_many_benchmarks(grids: Sequence[BenchmarkGrid], place: Place) -> None:
    count = sum(math.prod(map(len, grid.axes.values())) for grid in grids)
    if count > MOST_BENCHMARKS:
        amount = f"{count:,}" if count < 10**12 else "over a trillion"
        place.fail(
            f"would expand to {amount} benchmarks, and the limit is {MOST_BENCHMARKS:,}. "
            "Shorten its grids, or split the suite."
        )


def refuse_too_many(stages: int, place: Place) -> None:
    if stages > MOST_STAGES:
        amount = f"about {stages:,}" if stages < 10**12 else "over a trillion"
        place.fail(
            f"would expand to {amount} stages, and the limit is {MOST_STAGES:,}. "
            "Shorten its grids or its seeds, or split the suite."
        )


def _points(entry: Any) -> int:
    """How many fits an entry stands for. It is not checked yet, so it may be anything."""
    tables = [entry.get(key) for key in ("grid", "tune")] if isinstance(entry, Mapping) else []
    axes = [values for t in tables if isinstance(t, Mapping) for _, values in leaves(t)]
    return math.prod(len(values) or 1 for values in axes if isinstance(values, list))
