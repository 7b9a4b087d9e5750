"""From a run folder to entries, and what those still lack before they count."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from spinbench.board.command import reproducing_command
from spinbench.board.contest import contenders
from spinbench.board.entry import FORMAT, Entry, Plugins
from spinbench.board.privacy import local_paths, message_without_paths, without_paths
from spinbench.board.standings import Placing, rank_entries
from spinbench.contracts.options import Place, parse_options
from spinbench.contracts.settings import TrainingSettings
from spinbench.errors import InputError, enumerated
from spinbench.reporting.rows import as_tuned, resolve_row, selected_rows
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.store.records import PlannedStage, StageRecord

_MOST_LABELS_SHOWN = 4


def entries_of(run: RunFolder, only: Mapping[str, Any] | None = None) -> list[Entry]:
    if only and "seed" in only:
        Place("--only", "seed").fail("an entry holds all its seeds. Remove it.")
    groups: dict[tuple[str, ...], list[ListedRow]] = {}
    for row in selected_rows(run, only):
        groups.setdefault((row.suite, row.benchmark, row.label), []).append(row)
    graph = run.graph()
    entries = [_entry(run, graph, rows) for rows in groups.values()]
    if all(seed.status == "missing" for entry in entries for seed in entry.runs):
        raise InputError(f"{run.path}: nothing has finished yet. Repeat its `spinbench run`.")
    return entries


def _entry(run: RunFolder, graph: Mapping[str, PlannedStage], rows: Sequence[ListedRow]) -> Entry:
    first, by_seed = rows[0], {row.seed: row for row in rows}
    declared, settings = first.declared, first.settings.model_dump(mode="json")
    plugins = {kind: settings.pop(kind) for kind in Plugins.model_fields}
    plugins["task"] = declared.task.to_json()
    if plugins["pruner"] is None:
        # Unused, but in the id. These are format 1's defaults, so a rerun is the same entry.
        settings["finetune"] |= {k: settings["dense"][k] for k in ("final_lr", "weight_decay")}
    seeds = sorted(declared.seeds)
    entry = {
        "format": FORMAT,
        "numerics": min(row.numerics for row in rows),
        "label": first.label,
        "suite": first.suite,
        "benchmark": first.benchmark,
        "protocol": first.protocol,
        "plugins": plugins,
        "sparsity": first.sparsity,
        "settings": settings,
        "fit_keys": declared.fit_keys,
        "tune": first.tune,
        "candidates": len(first.candidates) or 1,
        "data_dependent": any(resolve_row(run, row).data_dependent for row in rows)
        or first.data_dependent,
        "partial": any(row.partial for row in rows),
        "shortened": _trains_less_than_its_recipe(first),
        "data_differ_by_seed": first.settings.task != declared.task,
        "test_ratio": first.test_ratio or 0.0,
        "seeds": seeds,
        "runs": [_seed(run, graph, by_seed.get(seed), seed) for seed in seeds],
    }
    entry = without_paths(entry, local_paths([plugins, settings, first.tune]))
    entry["command"] = reproducing_command(entry, first.limit)
    return parse_options(Entry, entry, Place(f"{run.path}: '{first.label}'"))


def _trains_less_than_its_recipe(row: ListedRow) -> bool:
    """Such an entry does not repeat a published run, whatever its suite is called."""
    settings, declared = row.settings, row.declared
    if "epochs" in declared.fit_keys and _is_shorter(
        settings.fit, declared.fit_epochs, declared.fit_passes
    ):
        return True
    return _is_shorter(settings.dense, declared.dense_epochs, declared.dense_passes)


def _is_shorter(training: TrainingSettings, epochs: int, passes: int | None) -> bool:
    """Whether it makes fewer passes over the data in all."""
    return training.epochs * training.passes < epochs * (passes or training.passes)


def _seed(
    run: RunFolder, graph: Mapping[str, PlannedStage], listed: ListedRow | None, seed: int
) -> dict[str, Any]:
    if listed is None:
        return {"seed": seed, "status": "missing"}
    row = resolve_row(run, listed)
    scored = run.stage(listed.evaluate).record()
    if scored is None:
        status = "missing" if row.status == "pending" else message_without_paths(row.status)
        data = {role: fingerprint for role, fingerprint in listed.data.items() if fingerprint}
        return {"seed": seed, "status": status[:2000], "data": data}
    trained = _last_training(run, graph, as_tuned(run, listed).fit) or scored
    numbers = {**row.metrics, "sparsity": row.sparsity}
    return {
        "seed": seed,
        "status": "ok",
        "metrics": {name: value for name, value in numbers.items() if value is not None},
        "flags": list(row.flags),
        "still_improving": row.still_improving,
        "tuned": row.tuned,
        "seconds": row.seconds,
        "data": scored.inputs.data,
        "environment": trained.environment,
    }


def _last_training(
    run: RunFolder, graph: Mapping[str, PlannedStage], name: str
) -> StageRecord | None:
    """The stage's record or, if it only took over a network, that of the stage that trained it."""
    record = run.stage(name).record()
    if record is None or record.training or name not in graph:
        return record
    earlier = (_last_training(run, graph, each) for each in reversed(graph[name].earlier))
    return next(filter(None, earlier), record)


def shortfalls(board: Sequence[Entry], ids: Collection[str]) -> list[str]:
    """A sentence for each thing that is missing, about the entries with these ids."""
    tables = rank_entries(board)
    standings: dict[str, list[Placing]] = {}
    for standing in (standing for table in tables for standing in table.standings):
        standings.setdefault(standing.entry.id, []).append(standing)
    in_contest = {e.id: one.lacks for one in contenders(board) for e in one.entries.values()}
    labels: dict[tuple[str, str], dict[str, None]] = {}
    for entry in (entry for entry in board if entry.id in ids):
        lacking = list(_to_be_ranked(entry, standings[entry.id]))
        lacking += [f"{lack}, so it has no verdict." for lack in in_contest.get(entry.id, ())]
        for sentence in lacking:
            labels.setdefault((entry.suite, sentence), {})[f"'{entry.label}'"] = None
    return [
        f"{enumerated(list(named), _MOST_LABELS_SHOWN)} of the suite '{suite}': {sentence}"
        for (suite, sentence), named in labels.items()
    ]


def _to_be_ranked(entry: Entry, standings: Sequence[Placing]) -> Iterator[str]:
    if all(standing.unranked for standing in standings):
        yield f"not ranked ({standings[0].unranked})."
    if "shortened" in entry.flags:
        yield "cut short by --epochs or --set, so ranked among trials only. Run it in full."
    if entry.partial:
        yield "read part of the data, so ranked among trials only. Drop --limit, or add the data."
