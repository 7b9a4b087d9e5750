"""Refusing a suite that is too large, by counting and before anything is expanded."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.options import Place
from spinbench.settings import PruneSettings
from spinbench.suite.entries import leaves
from spinbench.suite.layers import Layer, last_value, merged_table

MOST_STAGES = 100_000


def count_stages(layers: Sequence[Layer]) -> int:
    """Of one benchmark: a fit and its scoring for each entry, and one pruning chain, by seed."""
    priors, methods, baselines, seeds = (
        last_value(layers, key)[0] for key in ("priors", "methods", "baselines", "seeds")
    )
    shared_methods = sum(map(_points, methods))
    fits = sum(map(_points, baselines))
    for prior in priors:
        own = prior.get("method") if isinstance(prior, Mapping) else None
        fits += _points(prior) * (shared_methods if own is None else _points(own))
    steps = merged_table(layers, "prune").get("steps", PruneSettings().steps)
    return len(seeds) * (2 * fits + len(steps) + 1)


def refuse_too_many(stages: int, place: Place) -> None:
    if stages > MOST_STAGES:
        amount = f"about {stages:,}" if stages < 10**12 else "over a trillion"
        place.fail(
            f"would expand to {amount} stages, and the limit is {MOST_STAGES:,}. "
            "Shorten its grids or its seeds, or split the suite."
        )


def _points(entry: Any) -> int:
    tables = [entry.get(key) for key in ("grid", "tune")] if isinstance(entry, Mapping) else []
    axes = [values for t in tables if isinstance(t, Mapping) for _, values in leaves(t)]
    return math.prod(len(values) or 1 for values in axes if isinstance(values, list))
