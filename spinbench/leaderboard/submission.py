"""From a run folder to entries."""

from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.errors import InputError
from spinbench.leaderboard.command import reproducing_command
from spinbench.leaderboard.entry import FORMAT, Entry, Plugins
from spinbench.leaderboard.privacy import local_paths, message_without_paths, without_paths
from spinbench.options import Place, parse_options
from spinbench.result_tables.rows import IDENTITY_COLUMNS, as_tuned, resolve_row
from spinbench.settings import FitSettings
from spinbench.store.folder import RunFolder
from spinbench.suite.flags import select

Listed = Mapping[str, Any]
_NOT_METRICS = {*IDENTITY_COLUMNS, "seconds", "candidates", "test_ratio"} - {"sparsity"}


def entries_of(run: RunFolder, only: Mapping[str, Any] | None = None) -> list[Entry]:
    if only and "seed" in only:
        Place("--only", "seed").fail("an entry holds all its seeds. Remove it.")
    groups: dict[tuple[str, ...], list[Listed]] = {}
    for row in select(run.rows(), dict, only or {}):
        groups.setdefault((row["suite"], row["benchmark"], row["label"]), []).append(row)
    entries = [_entry(run, rows) for rows in groups.values()]
    if all(seed.status == "missing" for entry in entries for seed in entry.runs):
        raise InputError(f"{run.path}: nothing has finished yet. Repeat its `spinbench run`.")
    return entries


def _entry(run: RunFolder, rows: Sequence[Listed]) -> Entry:
    first, by_seed = rows[0], {row["seed"]: row for row in rows}
    # A folder of the first release declares nothing.
    declared, settings = first.get("declared", {}), dict(first["settings"])
    plugins = {kind: settings.pop(kind) for kind in Plugins.model_fields}
    own_task, plugins["task"] = plugins["task"], declared.get("task", plugins["task"])
    seeds, fit_keys = sorted(declared.get("seeds", by_seed)), _fit_keys(run, rows)
    trained = ["dense"] + ["fit"] * ("epochs" in fit_keys)
    entry = {
        "format": FORMAT,
        **{key: first[key] for key in ("label", "suite", "benchmark", "protocol")},
        "plugins": plugins,
        "sparsity": first["sparsity"],
        "settings": settings,
        "fit_keys": fit_keys,
        "tune": first.get("tune", {}),
        "candidates": len(first.get("candidates", ())) or 1,
        "data_dependent": first["data_dependent"],
        "partial": any(row["partial"] for row in rows),
        "shortened": any(
            settings[table]["epochs"] < declared.get(f"{table}_epochs", FitSettings().epochs)
            for table in trained
        ),
        "data_differ_by_seed": own_task != plugins["task"],
        "test_ratio": first.get("test_ratio", 0.0),
        "seeds": seeds,
        "runs": [_seed(run, by_seed.get(seed), seed) for seed in seeds],
    }
    entry = without_paths(entry, local_paths([plugins, settings, entry["tune"]]))
    entry["command"] = reproducing_command(entry, first["limit"])
    return parse_options(Entry, entry, Place(f"{run.path}: '{first['label']}'"))


def _fit_keys(run: RunFolder, rows: Sequence[Listed]) -> list[str]:
    if (declared := rows[0].get("declared")) is not None:
        return list(declared["fit_keys"])
    for row in rows:
        if record := run.stage(row["fit"]).record():
            return sorted(record["inputs"]["fit"])
    return sorted(rows[0]["settings"]["fit"]) if rows[0]["prior"] else []


def _seed(run: RunFolder, listed: Listed | None, seed: int) -> dict[str, Any]:
    if listed is None:
        return {"seed": seed, "status": "missing"}
    row = resolve_row(run, listed)
    scored = run.stage(listed["evaluate"]).record()
    if scored is None:
        status = "missing" if row["status"] == "pending" else message_without_paths(row["status"])
        data = {role: value for role, value in listed.get("data", {}).items() if value}
        return {"seed": seed, "status": status[:2000], "data": data}
    fitted = run.stage(as_tuned(run, listed)["fit"]).record() or scored
    numbers = {k: v for k, v in row.items() if type(v) in (int, float) and k not in _NOT_METRICS}
    return {
        "seed": seed,
        "status": "ok",
        "metrics": numbers,
        **{key: row.get(key) for key in ("still_improving", "tuned", "seconds")},
        "data": scored["inputs"]["data"],
        "environment": fitted["environment"],
    }
