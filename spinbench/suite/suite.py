"""A whole suite, read and checked without touching any data."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from spinbench.contracts.options import Place
from spinbench.contracts.registry import Choice, PluginSource, Registry
from spinbench.contracts.settings import PruneSettings
from spinbench.errors import InputError
from spinbench.suite.benchmark import DEFAULT_LEVEL, Benchmark
from spinbench.suite.document import as_document, find_suite, read_document
from spinbench.suite.experiment import Experiment
from spinbench.suite.flags import find_file, flag_levels, select
from spinbench.suite.grids import BenchmarkGrid, combinations, leaves, read_benchmark_grid
from spinbench.suite.levels import Level, SuiteKeys, check_level, last_value, merged_table
from spinbench.suite.limits import MOST_BENCHMARKS, MOST_STAGES


@dataclass(frozen=True)
class Suite:
    """A suite, expanded into its experiments."""

    name: str
    path: Path
    """Its file. For a suite given as a dict, a name in the working folder."""
    registry: Registry
    experiments: list[Experiment]
    selected: list[Experiment]
    """Those of `experiments` that `--only` leaves."""
    document: Mapping[str, Any]
    """The suite as it was written, without the flags."""
    variants: Mapping[str, str]
    """By the title of each benchmark, the words in it that follow the protocol."""

    @cached_property
    def short_titles(self) -> dict[str, str]:
        """By benchmark, its task and its model. Options show only where they tell two apart."""
        pairs: dict[str, tuple[Choice[Any], ...]] = {
            e.benchmark: (e.declared.task, e.model) for e in self.experiments
        }
        choices = {
            (kind, choice.name, choice.title)
            for pair in pairs.values()
            for kind, choice in enumerate(pair)
        }
        counts = Counter(choice[:2] for choice in choices)
        titles = {
            benchmark: "/".join(
                choice.title if counts[kind, choice.name] > 1 else choice.name
                for kind, choice in enumerate(pair)
            )
            for benchmark, pair in pairs.items()
        }
        return {
            benchmark: f"{title} {self.variants[benchmark]}".rstrip()
            for benchmark, title in titles.items()
        }

    @property
    def default_out(self) -> Path:
        """The run folder, unless `--out` names one."""
        return Path("runs", re.sub(r"[^\w.-]+", "-", self.name)[:60].strip(".-") or "suite")


def load_suite(
    reference: str | Path | Mapping[str, Any],
    *,
    assignments: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    only: Mapping[str, Any] | None = None,
    document: Mapping[str, Any] | None = None,
    plugins: Iterable[PluginSource] = (),
) -> Suite:
    """Read a suite from a file, by the name of a bundled one, or from a dict.

    `document` stands in for the file's contents, and `plugins` join those that it lists.
    """
    path, top = _read_top(reference, document)
    flags = flag_levels(assignments or {}, epochs)
    unset = Level({"name": path.stem, "plugins": [], "benchmarks": []}, top.place)
    name, _ = last_value([unset, top, *flags], "name")
    tables, place = last_value([unset, top, *flags], "benchmarks")
    written = [[top, check_level(table, place / index)] for index, table in enumerate(tables)]
    expanded = _expand_grids(written or [[top]], flags, top.place)
    files, place = last_value([unset, top, *flags], "plugins")
    registry = Registry([*(find_file(file, path.parent, place) for file in files), *plugins])

    experiments: list[Experiment] = []
    variants = {}
    titles: Counter[str] = Counter()
    for levels, point in expanded:
        benchmark = Benchmark(name, path.parent, levels, flags, registry, point)
        titles[benchmark.title] += 1
        if titles[benchmark.title] > 1:
            benchmark.title += f" #{titles[benchmark.title]}"
        variants[benchmark.title] = benchmark.variant
        experiments += benchmark.experiments()
    selected = select(experiments, Experiment.selectable, only or {})
    return Suite(name, path, registry, experiments, selected, top.values, variants)


def _read_top(
    reference: str | Path | Mapping[str, Any], document: Mapping[str, Any] | None
) -> tuple[Path, Level]:
    if isinstance(reference, Mapping):
        place = Place("the suite")
        return Path("suite"), check_level(as_document(reference, place), place, SuiteKeys)
    if not isinstance(reference, str | os.PathLike):
        raise InputError(f"A suite is a file, a bundled suite's name or a dict, not {reference!r}.")
    path = find_suite(reference) if document is None else Path(reference)
    values = read_document(path) if document is None else document
    return path, check_level(values, Place(str(path)), SuiteKeys)


def _expand_grids(
    written: Sequence[Sequence[Level]], flags: Sequence[Level], place: Place
) -> list[tuple[list[Level], dict[str, Any]]]:
    """The levels and the grid point of each benchmark, once all are counted and not too many."""
    grids = [read_benchmark_grid([*levels, *flags]) for levels in written]
    refuse_too_many_benchmarks(grids, place)
    expanded = [
        ([*levels, *grid.levels(point)], point)
        for levels, grid in zip(written, grids, strict=True)
        for point in combinations(grid.axes)
    ]
    stages = sum(count_stages([DEFAULT_LEVEL, *levels, *flags]) for levels, _ in expanded)
    refuse_too_many(stages, place)
    return expanded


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
