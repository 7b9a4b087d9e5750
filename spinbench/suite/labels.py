"""The names under which rows and benchmarks appear in the results."""

from collections.abc import Collection, Mapping
from typing import Any

from spinbench.registry.registry import ENTRY_KEYS, spell_options
from spinbench.suite.entries import Sparsity, SuiteEntry
from spinbench.suite.protocols import DEFAULTS


def row_label(
    method: SuiteEntry,
    prior: SuiteEntry | None,
    sparsity: Sparsity | None,
    resolved: Mapping[str, Any],
    without: Collection[str] = (),
) -> str:
    """`method: prior`, or the prior alone under the default method. See `SuiteEntry.label`."""
    if prior is None:
        return method.label(sparsity, resolved, without)
    # Beside a prior, the method's options have keys that start with "method.".
    of_method = [
        key.removeprefix("method.") for key in without if key.startswith(("method.", *ENTRY_KEYS))
    ]
    method_label = method.label(None, resolved, of_method)
    prior_label = prior.label(sparsity, resolved, without)
    method_varies = any(key.partition(".")[0] == "method" for key in prior.grid_point)
    named_in_full = prior.given_label is not None and prior.method is not None and not method_varies
    if named_in_full or [method_label] == DEFAULTS["methods"]:
        return prior_label
    return f"{method_label}: {prior_label}"


def series_label(
    method: SuiteEntry,
    prior: SuiteEntry | None,
    sparsity: Sparsity | None,
    resolved: Mapping[str, Any],
) -> str:
    """The label without what the entries' grids vary."""
    return row_label(method, prior, sparsity, resolved, entry_grid_point(method, prior))


def entry_grid_point(method: SuiteEntry, prior: SuiteEntry | None) -> dict[str, Any]:
    """The grid values of both entries, under the keys that the prior's grid would use."""
    if prior is None:
        return dict(method.grid_point)
    of_method = {
        key if key.partition(".")[0] in ENTRY_KEYS else f"method.{key}": value
        for key, value in method.grid_point.items()
    }
    return {**of_method, **prior.grid_point}


def variant_words(point: Mapping[str, Any], train_share: float) -> str:
    """What a benchmark's title adds to its task, model and protocol: its grid point and share."""
    shown = {
        key: value
        for key, value in point.items()
        if key.partition(".")[0] not in ("task", "model", "protocol")
    }
    if train_share < 1:
        shown["train_share"] = train_share
    return " ".join(spell_options(shown))
