"""The graph of stages: the one walk over it, their states, and the files that none needs."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from safetensors import SafetensorError, safe_open

from spinbench.store.folder import RunFolder
from spinbench.store.records import ScoreResult
from spinbench.store.stage import StageFolder

Node = TypeVar("Node", bound=Hashable)
StageStatus = Literal["done", "running", "waiting", "failed", "blocked"]


def needs_first(
    goals: Iterable[Node],
    needs: Callable[[Node], Iterable[Node]],
    skip: Callable[[Node], bool] = lambda _: False,
) -> Iterator[Node]:
    """The goals and all that they need, each once and after its needs.

    A skipped node is left out, and so is what only it needs.
    """
    seen: set[Node] = set()

    def visit(nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            if node not in seen:
                seen.add(node)
                if not skip(node):
                    yield from visit(needs(node))
                    yield node

    return visit(goals)


@dataclass(frozen=True)
class SurveyedStage:
    """A line of `spinbench status`."""

    name: str
    title: str
    state: StageStatus
    epochs_saved: int
    epochs_planned: int
    failure: str


class _StoredGraph:
    """Which stage needs which: by the plan or, where that is silent, by a stage's own record."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self.planned = run, run.graph()

    def earlier(self, name: str) -> list[str]:
        if name in self.planned:
            return self.planned[name].earlier
        return list(self._run.parents_of(name).values())

    def with_ancestors(self, names: Iterable[str]) -> list[str]:
        return list(needs_first(names, self.earlier))

    def is_known(self, name: str) -> bool:
        return name in self.planned or self._run.stage(name).record() is not None


def survey(run: RunFolder) -> list[SurveyedStage]:
    """The stages of the folder's rows, less the pruning steps that nothing needs any more."""
    graph, rows = _StoredGraph(run), run.rows()
    titles = {
        name: f"seed {row.seed}: {kind} {row.label}"
        for row in rows
        for kind, name in (("fit", row.fit), ("evaluate", row.evaluate))
    }
    pending = set(needs_first(titles, graph.earlier, lambda n: run.stage(n).record() is not None))
    stages = []
    for name in graph.with_ancestors(titles):
        folder, planned = run.stage(name), graph.planned.get(name)
        failure, state = folder.failure(), _status(folder)
        if state != "waiting" or name in pending:
            stages.append(
                SurveyedStage(
                    name=name,
                    title=planned.title if planned else titles.get(name, name),
                    state=state,
                    epochs_saved=_epochs_saved(folder),
                    epochs_planned=planned.epochs if planned else 0,
                    failure=failure.status if failure else "",
                )
            )
    return stages


def deletable_files(run: RunFolder, queued: Iterable[str] = ()) -> dict[str, list[Path]]:
    """By stage, the weights and checkpoints that no row loads, analyses or has yet to use.

    What a running command relies on is spared, and so is what the `queued` stages need.
    """
    graph, listing = _StoredGraph(run), run.listing()
    unfinished, kept = list(queued), run.claimed_stages()
    for row in (*listing.rows, *listing.set_aside):
        record = run.stage(row.evaluate).record()
        if record is None:
            unfinished.append(row.evaluate)
            continue
        fit = record.result_as(ScoreResult).chosen or row.fit
        dense = [name for name in graph.with_ancestors([fit]) if name.startswith("dense-")]
        kept |= {fit, *graph.earlier(fit), *dense}
    to_come = graph.with_ancestors(unfinished)
    if not all(map(graph.is_known, to_come)):
        # Nothing says what that stage will need, so it may be anything.
        return {}
    spare = {path.name for path in run.path.glob("stages/*")} - kept - set(to_come)
    found = {name: run.stage(name).bulky_files() for name in sorted(spare)}
    return {
        name: files for name, files in found.items() if files and not run.stage(name).is_running()
    }


def _status(folder: StageFolder) -> StageStatus:
    if folder.record():
        return "done"
    if folder.is_running():
        return "running"
    if failure := folder.failure():
        return "blocked" if failure.inherited else "failed"
    return "waiting"


def _epochs_saved(folder: StageFolder) -> int:
    """From the header of the newest checkpoint, without reading its tensors."""
    try:
        newest = max(folder.path.glob("checkpoint-*"), key=lambda path: path.stat().st_mtime_ns)
        with safe_open(newest, framework="numpy") as file:
            return len(json.loads(file.metadata()["spinbench"])["history"]["epochs"])
    except (KeyError, OSError, SafetensorError, TypeError, ValueError):
        return 0
