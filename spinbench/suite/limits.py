"""Limits on a suite's values, far above real use, so that a slip is refused and does not run on.

They are checked where a suite or a flag is read, never on settings that a run has stored.
"""

from collections.abc import Mapping
from typing import Any

from spinbench.contracts.options import Place

MOST_BYTES = 2**20
MOST_NESTING = 32
MOST_BENCHMARKS = 10_000
MOST_STAGES = 100_000
LARGEST_SETTINGS = {
    "epochs": 1_000_000,
    "passes": 10_000,
    "batch_size": 1_000_000_000,
    "validation_samples": 100_000,
    "samples": 100_000,
    "resize": 4096,
    "crop": 1024,
}
"""By key, in whichever table it is."""


def refuse_too_large(table: Mapping[str, Any], place: Place) -> None:
    """`table` is one of settings, such as `[fit]`."""
    for key, limit in LARGEST_SETTINGS.items():
        value = table.get(key)
        if isinstance(value, int | float) and value > limit:
            (place / key).fail(f"is over the limit of {limit:,}. Lower it.")


def refuse_too_deep(table: Mapping[str, Any], place: Place) -> None:
    """Each table, list and part of a dotted key is one level of nesting."""
    for top_key, top_value in table.items():
        pending = [(top_value, _parts(top_key))]
        while pending:
            value, depth = pending.pop()
            if depth > MOST_NESTING:
                (place / str(top_key)[:40]).fail(
                    f"is nested too deeply: the limit is {MOST_NESTING} levels. Simplify it."
                )
            if isinstance(value, Mapping):
                pending += [(inner, depth + _parts(key)) for key, inner in value.items()]
            elif isinstance(value, list | tuple):
                pending += [(inner, depth + 1) for inner in value]


def _parts(key: object) -> int:
    return str(key).count(".") + 1
