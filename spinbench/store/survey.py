"""The state of every stage in a run folder, and the files that no result needs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from spinbench.store.folder import RunFolder, StageFolder

State = Literal["done", "running", "waiting", "failed", "blocked"]


@dataclass(frozen=True)
class StageState:
    name: str
    title: str
    state: State
    epochs: tuple[int, int]
    """Those in its checkpoint, and those planned."""
    failure: str


def survey(run: RunFolder) -> list[StageState]:
    """The stages of the folder's rows, less the pruning steps that nothing needs any more."""
    graph, rows = run.graph(), run.rows()
    lasts = [name for row in rows for name in (row["fit"], row["evaluate"])]
    pending = _ancestors(run, graph, lasts, stop_at_finished=True)
    titles = {
        row[kind]: f"seed {row['seed']}: {kind} {row['label']}"
        for row in rows
        for kind in ("fit", "evaluate")
    }
    states = []
    for name in _ancestors(run, graph, lasts):
        folder, planned = run.stage(name), graph.get(name, {})
        failure, state = folder.failure() or {}, _state(folder)
        if state != "waiting" or name in pending:
            epochs = _epochs_saved(folder), planned.get("epochs", 0)
            title = planned.get("title") or titles.get(name, name)
            states.append(StageState(name, title, state, epochs, failure.get("status", "")))
    return states


def needless(run: RunFolder) -> dict[str, list[Path]]:
    """By stage, the weights and checkpoints that no row loads, analyses or has yet to use."""
    graph, kept = run.graph(), set()
    for row in run.rows():
        record = run.stage(row["evaluate"]).record()
        if record is None:
            if row["evaluate"] not in graph:
                # The first release did not say what an unfinished row will need.
                return {}
            kept |= {*_ancestors(run, graph, [row["evaluate"]])}
            continue
        fit = record["result"].get("chosen", row["fit"])
        ancestors = _ancestors(run, graph, [fit])
        kept |= {fit, *_earlier(run, graph, fit), *(n for n in ancestors if n.startswith("dense-"))}
    folders = [run.stage(path.name) for path in sorted(run.path.glob("stages/*"))]
    found = {f.path.name: f.bulky_files() for f in folders if f.path.name not in kept}
    return {
        name: files for name, files in found.items() if files and not run.stage(name).is_running()
    }


def parents_of(run: RunFolder, name: str) -> dict[str, str]:
    """The names of a finished stage's parents, by role."""
    record = run.stage(name).record()
    keys = record["inputs"]["parents"] if record else {}
    found = {role: next(run.path.glob(f"stages/*-{key[:24]}"), None) for role, key in keys.items()}
    return {role: path.name for role, path in found.items() if path}


def _state(folder: StageFolder) -> State:
    if folder.record():
        return "done"
    if folder.is_running():
        return "running"
    if failure := folder.failure():
        return "blocked" if failure.get("inherited") else "failed"
    return "waiting"


def _earlier(run: RunFolder, graph: dict[str, Any], name: str) -> list[str]:
    return graph[name]["earlier"] if name in graph else list(parents_of(run, name).values())


def _ancestors(
    run: RunFolder, graph: dict[str, Any], names: Iterable[str], stop_at_finished: bool = False
) -> dict[str, None]:
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            if not (stop_at_finished and run.stage(name).record()):
                for earlier in _earlier(run, graph, name):
                    visit(earlier)
            ordered[name] = None

    for name in names:
        visit(name)
    return ordered


def _epochs_saved(folder: StageFolder) -> int:
    """From the header of the newest checkpoint, which safetensors would need torch to open."""
    try:
        newest = max(folder.path.glob("checkpoint-*"), key=lambda path: path.stat().st_mtime_ns)
        with newest.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**26)))
        return len(json.loads(header["__metadata__"]["spinbench"])["history"]["epochs"])
    except (KeyError, OSError, ValueError):
        return 0
