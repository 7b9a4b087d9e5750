"""The flat result rows of a run folder: one for each entry and seed."""

from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.store.folder import RunFolder

Row = dict[str, Any]

IDENTITY_COLUMNS = (
    *("suite", "task", "model", "protocol", "method", "prior", "label"),
    *("sparsity", "seed", "partial", "status"),
)
FIT_COLUMNS = (
    *("kl", "elbo", "still_improving", "active_share"),
    *("seconds", "data_dependent", "benchmark", "candidates", "tuned"),
)


def read_rows(run: RunFolder) -> list[Row]:
    return [resolve_row(run, entry) for entry in run.rows()]


def resolve_row(run: RunFolder, entry: Mapping[str, Any]) -> Row:
    """An entry of `run.json`, with whatever the store holds for it now."""
    row = {key: entry[key] for key in (*IDENTITY_COLUMNS, *FIT_COLUMNS) if key in entry}
    row |= {"test_ratio": entry["test_ratio"]} if "test_ratio" in entry else {}
    row["candidates"] = len(entry.get("candidates", ())) or 1
    stage = run.stage(entry["evaluate"])
    record = stage.record()
    if record is None:
        row["status"] = (stage.failure() or {}).get("status", "pending")
        row["sparsity"] = None if entry["sparsity"] == "max" else entry["sparsity"]
        return row
    result, seconds = record["result"], round(sum(record["seconds"].values()), 3)
    if "chosen" in result:
        row["tuned"] = entry["candidates"][result["chosen"]]["tuned"]
    return {
        **result["metrics"],
        **result["fit"],
        **row,
        "sparsity": result["fit"]["sparsity"],
        "status": "ok",
        "seconds": seconds,
    }


def as_tuned(run: RunFolder, entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """An entry with the `fit` and `settings` of the candidate that was chosen, if one was."""
    record = run.stage(entry["fit"]).record() if "candidates" in entry else None
    if record is None:
        return entry
    chosen = record["result"]["chosen"]
    return {**entry, "fit": chosen, "settings": entry["candidates"][chosen]["settings"]}


def with_all_columns(rows: Sequence[Row]) -> list[Row]:
    """The rows with the same keys in the same order, and None where one has no value."""
    metrics = [key for row in rows for key in row if key not in FIT_COLUMNS]
    columns = dict.fromkeys([*IDENTITY_COLUMNS, *metrics, *FIT_COLUMNS])
    return [{column: row.get(column) for column in columns} for row in rows]
